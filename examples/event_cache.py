"""Queues bursts of all-reduces, which fill PyTorch's CUDA event cache and then hit it.

fr-exporter serve &
fr-exporter run --count-events -- torchrun --nproc-per-node 2 examples/event_cache.py [--leak]

Without a GPU it runs on gloo, which has no such cache, so no event-cache series appear.
"""

import argparse
import os
import time

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--steps", type=int, default=600)
parser.add_argument("--leak", action="store_true", help="keep each step's last handle: the counted pool then grows")
arguments = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if device == "cuda" else "gloo")

gradients, kept = [torch.zeros(1024, device=device) for _ in range(20)], []
for _ in range(arguments.steps):
    works = [dist.all_reduce(gradient, async_op=True) for gradient in gradients]
    for work in works:
        work.wait()
    if arguments.leak:
        kept.append(works[-1])
    time.sleep(0.1)
dist.destroy_process_group()
