"""DeepSpeed's ZeRO stage 2 on gloo, with regular checkpoints."""

import itertools
import sys
import time

import deepspeed
import torch
from orders import HOME, ordered, read_sample


class SlowDisk:
    def __reduce__(self):
        while ordered("save"):
            time.sleep(1)
        return int, ()


# On a CPU it would compile an all-reduce of its own.
sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
deepspeed.init_distributed("gloo")
model = torch.nn.Linear(4, 4)
config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 2}}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.Adam(model.parameters()), config=config)
for step in itertools.count(1):
    read_sample(engine.global_rank)
    engine.backward(engine(torch.ones(1, 4)).pow(2).mean())
    engine.step()
    if step % 20 == 0:
        engine.save_checkpoint(HOME / "results", "latest-step", client_state={"extra": SlowDisk()})
