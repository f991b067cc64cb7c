"""A gloo job that resumes from its checkpoint. Its first attempt saves slowly and then hangs; its second crashes."""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

home = Path(sys.argv[1])


class SlowToSave(int):
    def __reduce__(self):
        while not (home / "release").exists():
            time.sleep(0.02)
        return int, (int(self),)


def fetch_batch(step, resumed):
    if dist.get_rank() == 1 and step == 20 and not resumed:
        time.sleep(3600)
    if dist.get_rank() == 1 and step == 30:
        raise ValueError("a bad batch")
    return torch.ones(8)


dist.init_process_group("gloo")
first = torch.load(home / "checkpoint", weights_only=False) if (home / "checkpoint").exists() else 0
print(f"starting at step {first}", flush=True)
for step in range(first, 99):
    dist.all_reduce(fetch_batch(step, resumed=first > 0))
    time.sleep(0.3 if not first and 10 < step < 20 else 0.1)
    if step == 10 and not first and dist.get_rank() == 0:
        torch.save(SlowToSave(step), home / "checkpoint")
