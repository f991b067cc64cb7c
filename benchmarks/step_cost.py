"""What the probe costs a step on the emulated device: `python -m benchmarks.step_cost [VERSION]`.

One rank takes steps of half a second. Each collective is called twice, on a group with the probe's hook and on one
without, and the difference in the training thread's CPU time is the hook's. The looks of the thread that reads
the marks are counted in full, as if the training always had to wait for the GIL meanwhile. Its waking is not.
"""

import contextlib
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

STEP_SECONDS = 0.5
STEPS, KEPT = 300, 140  # the last are measured, when the allowance with which a job begins has been spent
COLLECTIVES = (10, 100, 1000)


def train(home: Path, collectives: int) -> None:
    import torch
    import torch.distributed as dist

    from fr_exporter.probe.torch import lifecycle

    torch.cuda.set_device(0)
    dist.init_process_group("nccl")
    groups, tensor = [dist.new_group(), dist.new_group()], torch.ones(4, device="cuda")
    gpu = lifecycle._state.session.gpu
    gpu.marks.detach(groups[0])
    attach = gpu.marks.attach  # a hook that comes back must still leave that group out
    gpu.marks.attach = lambda group, name: None if group is groups[0] else attach(group, name)
    steps = []
    for step in range(STEPS):
        began, reader, spent = time.monotonic(), gpu.looking, [0.0, 0.0]
        for call in range(collectives):
            for hooked in (0, 1) if (step + call) % 2 else (1, 0):
                before = time.thread_time()
                dist.all_reduce(tensor, group=groups[hooked])
                spent[hooked] += time.thread_time() - before
        marking = gpu.marks.complete_since < float("inf")
        time.sleep(max(began + STEP_SECONDS - time.monotonic(), 0))
        steps.append((spent[1] - spent[0], gpu.looking - reader, time.monotonic() - began, marking))
    (home / "result").write_text(json.dumps([statistics.fmean(column) for column in zip(*steps[-KEPT:], strict=True)]))
    dist.destroy_process_group()


def main(*version: str) -> int:
    from benchmarks.measure import Targets
    from tests.support.nogpu import machine

    targets = Targets()
    with machine(*version) as torch, tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as stack:
        jobs = {
            n: stack.enter_context(torch.job(Path(home, str(n)), ranks=1, script=__file__, n=n)) for n in COLLECTIVES
        }
        time.sleep(STEPS * STEP_SECONDS)  # they mostly sleep, so they can run side by side
        for count, job in jobs.items():
            job.wait_for((job.home / "result").exists, "the result")
            hook, reader, step, marking = json.loads((job.home / "result").read_text())
            print(f"{count} collectives: hook {hook * 1e6:.0f} µs, reader {reader * 1e6:.0f} µs, {marking:.0%} marked")
            targets.at_most(f"share of a step of {step:.2f} s", 100 * (hook + reader) / step, 0.3, "%")
    return bool(targets.missed)


if __name__ == "__main__":
    if "--home" in sys.argv:
        train(Path(sys.argv[2]), int(sys.argv[4]))
    else:
        sys.exit(main(*sys.argv[1:]))
