"""Runs a workload for some steps, and writes down the count of tests/probe/works/pool_count.cpp where it is loaded."""

import argparse
import ctypes
import json
import os
import runpy
import time
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--home", type=Path)
parser.add_argument("--workload")
parser.add_argument("--steps", type=int)
parser.add_argument("--step-seconds", type=float)
args = parser.parse_args()

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
step = runpy.run_path(str(Path(__file__).with_name("workloads.py")))[args.workload](device, args.home)
for _ in range(args.steps):
    step()
    dist.all_reduce(torch.ones(1, device=device))
    torch.cuda.synchronize()
    time.sleep(args.step_seconds)

process = ctypes.CDLL(None)
count = [process.pool_requests(), process.pool_misses()] if hasattr(process, "pool_misses") else None
(args.home / f"count-{dist.get_rank()}").write_text(json.dumps(count))
while not (args.home / "finish").exists():
    time.sleep(0.1)
dist.destroy_process_group()
(args.home / f"done-{os.environ['RANK']}").touch()
