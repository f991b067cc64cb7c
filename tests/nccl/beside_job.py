"""Two ranks train while a background thread of each all-reduces in a group of its own. Rank 1 gets stuck until the file
`go` appears. It then raises, and blocks in an `atexit` handler."""

import atexit
import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

home, rank = Path(sys.argv[2]), int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
side, tensor = dist.new_group(), torch.ones(4, device="cuda")


def check_health():
    torch.cuda.set_device(rank)
    flag = torch.ones(1, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        while True:
            dist.all_reduce(flag, group=side)
            flag.item()
            time.sleep(0.05)


def load_batch():
    while not (home / "go").exists():
        time.sleep(0.1)
    raise ValueError("no such batch")


atexit.register(time.sleep, 600)
threading.Thread(target=check_health, daemon=True).start()
for step in range(50):
    if step == 40 and rank == 1:
        load_batch()
    dist.all_reduce(tensor)
    tensor[0].item()
    time.sleep(0.02)
