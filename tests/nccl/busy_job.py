"""Two ranks call collectives faster than their GPUs run them, for far more than the marks' allowance. Rank 1's GPU
then hangs."""

import os

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
tensor = torch.ones(4, device="cuda")
for step in range(42):
    if step == 40 and rank == 1:
        torch.cuda._sleep(600 * 10**9)
    for _ in range(200):
        dist.all_reduce(tensor)
    tensor[0].item()
