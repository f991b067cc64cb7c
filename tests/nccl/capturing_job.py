"""Two ranks capture a send and a receive for longer than it takes the probe to sample a stall."""

import os
import time

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
tensor = torch.ones(4, device="cuda")
transfer = dist.recv if rank else dist.send
transfer(tensor, 1 - rank)
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    transfer(tensor, 1 - rank)
    time.sleep(6.5)
dist.all_reduce(tensor)
time.sleep(2)
print("done", flush=True)
