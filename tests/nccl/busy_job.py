"""Two ranks call collectives as fast as the emulated device runs them, until rank 1's GPU hangs.

With --burst they first lose their marks, to calls that their GPUs keep up with. Each rank prints its rate.
"""

import argparse
import gc
import os
import time
from unittest import mock

import torch
import torch.distributed as dist

from fr_exporter.probe.torch import lifecycle
from fr_exporter.probe.torch.captures import captures

CALLS = 500


def step(hang=False):
    """Returns whether the ranks have marks, which they tell each other."""
    marks, began = lifecycle._state.session.gpu.marks, time.time()
    for call in range(CALLS):
        if hang and rank == 1 and call == CALLS // 2:
            torch.cuda._sleep(600 * 10**9)
        dist.all_reduce(tensor)
    own = torch.tensor([float(not marks.problem and marks.complete_since < began)]).cuda()
    marked = [torch.empty_like(own) for _ in range(2)]
    dist.all_gather(marked, own)
    return [one.item() for one in marked]


parser = argparse.ArgumentParser()
parser.add_argument("--home")
parser.add_argument("--burst", choices=("passes", "lasts"))
burst, rank = parser.parse_args().burst, int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
tensor = torch.ones(4, device="cuda")
step()
if burst:
    with mock.patch.object(captures, "is_pending", return_value=False):  # the emulation is slower than the calls
        while any(step()):
            pass
        if burst == "lasts":
            step(hang=True)
    while not all(step()):
        pass
began = time.monotonic()
assert all(all(step()) for _ in range(60)), "marks were lost"  # which cost several times what a job may save up
with captures.querying():  # which keeps the reader from the marks
    dist.all_reduce(tensor)
    gc.collect(0)
    assert not gc.is_tracked(lifecycle._state.session.gpu.marks.unread[-1]), "marks would set off full collections"
print(f"{60 * CALLS / (time.monotonic() - began):.0f} collectives a second", flush=True)
step(hang=True)
