"""The job of docs/tutorial.md. It trains on the CPU, and rank 2 gets no data while a file named `stuck` exists."""

import itertools
import os
import time

import torch
import torch.distributed as dist


def next_batch():
    while dist.get_rank() == 2 and os.path.exists("stuck"):
        time.sleep(1)  # stands in for a read from a file server that has stopped answering
    time.sleep(0.1)
    return torch.randn(16, 64)


dist.init_process_group("gloo")
layer = torch.nn.Linear(64, 64, bias=False)

for step in itertools.count():
    layer.zero_grad()
    layer(next_batch()).square().mean().backward()
    dist.all_reduce(layer.weight.grad)
    with torch.no_grad():
        layer.weight -= 0.01 * layer.weight.grad
    if dist.get_rank() == 0 and step % 50 == 0:
        print(f"step {step}", flush=True)
