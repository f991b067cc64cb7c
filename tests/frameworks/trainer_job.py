"""Hugging Face's Trainer on gloo, with a DataLoader worker, and with regular evaluations and checkpoints."""

import os
import time

import torch
from orders import HOME, ordered, read_sample
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

RANK = int(os.environ["RANK"])
TOKENS = torch.arange(8)


class Text(torch.utils.data.Dataset):
    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        read_sample(RANK)
        return {"input_ids": TOKENS, "labels": TOKENS}


class OnRankZero(TrainerCallback):
    def on_step_end(self, args, state, control, model, **_):
        while RANK == 0 and ordered("evaluate"):
            model.generate(TOKENS[None], max_new_tokens=20, pad_token_id=0)

    def on_save(self, args, state, control, **_):
        while RANK == 0 and ordered("save"):
            time.sleep(1)


config = GPT2Config(vocab_size=16, n_positions=32, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=None)
arguments = TrainingArguments(
    HOME / "results",
    use_cpu=True,
    ddp_backend="gloo",
    per_device_train_batch_size=1,
    dataloader_num_workers=1,
    dataloader_prefetch_factor=1,
    eval_strategy="steps",
    eval_steps=20,
    save_steps=20,
    save_total_limit=1,
    report_to=[],
    disable_tqdm=True,
)
trainer = Trainer(
    model=GPT2LMHeadModel(config),
    args=arguments,
    train_dataset=Text(),
    eval_dataset=[{"input_ids": TOKENS, "labels": TOKENS}] * 2,
    callbacks=[OnRankZero()],
)
trainer.train()
