"""Lightning on gloo, which starts its own second rank, and validates and saves after each short epoch."""

import time

import lightning
import torch
from orders import HOME, ordered, read_sample


class Samples(torch.utils.data.Dataset):
    def __init__(self, rank):
        self.rank = rank

    def __len__(self):
        return 40

    def __getitem__(self, index):
        read_sample(self.rank)
        return torch.ones(4)


class SlowDisk:
    def __reduce__(self):
        while ordered("save"):
            time.sleep(1)
        return int, ()


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def training_step(self, batch, _):
        return self.layer(batch).pow(2).mean()

    def validation_step(self, batch, _):
        self.log("loss", self.layer(batch).pow(2).mean(), sync_dist=True)

    def on_validation_epoch_end(self):
        while self.global_rank == 0 and ordered("evaluate"):
            time.sleep(1)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["extra"] = SlowDisk()

    def train_dataloader(self):
        return torch.utils.data.DataLoader(Samples(self.global_rank))

    def val_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(2, 4))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=-1,
    default_root_dir=HOME,
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(Model())
