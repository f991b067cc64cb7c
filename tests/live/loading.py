"""Two gloo ranks with DataLoaders. Rank 1 has the fault `worker` or `gil` while a file of that name exists."""

import ctypes
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

HOME = Path(sys.argv[1])


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if rank == 1 and index % 3 == 1 and (HOME / "worker").exists():  # the second worker of three
            (HOME / "pid-worker").write_text(str(os.getpid()))
            read_from_a_dead_server()
        return index


def read_from_a_dead_server():
    while (HOME / "worker").exists():
        time.sleep(0.1)


def hold_the_gil():
    ctypes.PyDLL(None).sleep(300)


def train():
    for _ in torch.utils.data.DataLoader(Shards(), num_workers=3 * rank):
        if rank == 1 and (HOME / "gil").exists():
            hold_the_gil()
        dist.all_reduce(torch.ones(1))
        time.sleep(0.05)


if rank := int(os.fork() == 0):
    (HOME / "pid-1").write_text(str(os.getpid()))
dist.init_process_group("gloo", rank=rank, world_size=2)
train()
