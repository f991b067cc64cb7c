"""What the whole probe costs a step on the emulated device: `python -m benchmarks.step_cost [cpu|gpu] [SECONDS]`.

Each job is one rank that takes steps of half a second. Where the CPU is the bottleneck, all of the probe's CPU time
counts: that of its threads, as if the training always waited for them, and that in the training thread. For the latter
each collective is called twice, once past all of the probe's code. Where the GPU is the bottleneck, the steps are timed
with the probe and without it.
"""

import contextlib
import json
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

STEP_SECONDS = 0.5
RATES = (10, 40, 1000, 5000)  # collectives a second
GPU_RATES = (1000, 5000)
TARGET = 0.3  # per cent of a step
# Until the first steps have been traced, and a job that cannot afford its marks has spent the allowance for its start.
WARM_UP_SECONDS = {"cpu": 24, "gpu": 9}
SECONDS = {"cpu": 128, "gpu": 16}


class Probe:
    """The insides of this process's probe."""

    def __init__(self) -> None:
        from fr_exporter.probe.torch import lifecycle

        self._session = lifecycle._state.session
        self.marks, self.timer = self._session.gpu.marks, self._session._timer

    def is_marking(self) -> bool:
        return self.marks.complete_since < float("inf") and not self.marks.problem

    def share_of_samples(self) -> float:
        """By the last one's measured cost, with a full ring. They can be too seldom for a run to hold one."""
        budget, entries = self._session._sampler._budget, self._session.heartbeat.counters.ring_size
        return budget.cost(entries) / budget.next_instant(entries, 0.0)

    def thread_seconds(self) -> list[float]:
        threads = (*self._session.threads, self._session.gpu.thread, self.timer.reporter._thread)
        files = (Path(f"/proc/self/task/{thread.native_id}/schedstat") for thread in threads)
        return [int(file.read_text().split()[0]) / 1e9 for file in files]


def bound_by_the_cpu(rate: int, seconds: float) -> dict:
    import torch
    import torch.distributed as dist

    bare_call, bare_wait = dist.ProcessGroup.allreduce, dist.Work.wait  # before the timing of steps can wrap them
    dist.init_process_group("nccl")
    seen, unseen, tensors = dist.new_group(), dist.new_group(), [torch.ones(4, device="cuda")]
    probe, optimizer = Probe(), torch.optim.SGD([torch.nn.Parameter(tensors[0])], lr=0.1)
    probe.marks.detach(unseen)
    attach = probe.marks.attach  # a hook that comes back must still leave that group out
    probe.marks.attach = lambda group, name: None if group is unseen else attach(group, name)
    (end_step,) = sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks.values()
    options = dist.AllreduceOptions()
    options.asyncOp = False

    def cpu_of_a_call(through_the_probe: bool) -> float:
        call, wait = (dist.ProcessGroup.allreduce, dist.Work.wait) if through_the_probe else (bare_call, bare_wait)
        began = time.thread_time()
        if work := call(seen if through_the_probe else unseen, tensors, options):
            wait(work)
        return time.thread_time() - began

    def step() -> tuple[float, float, float]:
        began, hook, tracing, marked, calls = time.monotonic(), 0.0, 0.0, 0, round(rate * STEP_SECONDS)
        for call in range(calls):
            marked += probe.is_marking()
            if probe.timer.trace or probe.marks._hooked:
                cpu = {which: cpu_of_a_call(which) for which in ((True, False) if call % 2 else (False, True))}
                if probe.timer.trace:
                    tracing += cpu[True] - cpu[False]
                else:
                    hook += cpu[True] - cpu[False]
            else:
                cpu_of_a_call(True)
            if (early := began + STEP_SECONDS * (call + 1) / calls - time.monotonic()) > 0:
                time.sleep(early)  # for the host's own work, so that several jobs fit on two cores
        cpu = time.thread_time()
        end_step(optimizer, (), {})
        return hook, tracing + time.thread_time() - cpu, marked / calls

    for _ in range(round(WARM_UP_SECONDS["cpu"] / STEP_SECONDS)):
        step()
    began, before = time.monotonic(), probe.thread_seconds()
    hook, timing, marked = zip(*(step() for _ in range(round(seconds / STEP_SECONDS))), strict=True)
    elapsed, threads = time.monotonic() - began, [b - a for a, b in zip(before, probe.thread_seconds(), strict=True)]
    names = ("hook", "timing", "heartbeat", "samples", "marks' thread", "timing's thread")
    shares = {name: cpu / elapsed for name, cpu in zip(names, (sum(hook), sum(timing), *threads), strict=True)}
    shares["samples"] = max(shares["samples"], probe.share_of_samples())
    return {"shares": shares, "marked": statistics.fmean(marked), "step": elapsed / len(marked)}


def bound_by_the_gpu(rate: int, seconds: float) -> dict:
    """Each layer's collectives overlap with the next layer's work, so that their uneven emulation adds no noise."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("nccl")
    tensor = torch.ones(4, device="cuda")
    probe = Probe() if "fr_exporter.probe.torch.lifecycle" in sys.modules else None
    optimizer = torch.optim.SGD([torch.nn.Parameter(tensor)], lr=0.1)
    calls = round(rate * STEP_SECONDS)
    layers = min(calls, 50)
    layer = int(STEP_SECONDS / (layers + 1) * 1e9)

    def step() -> tuple[float, bool]:
        began, wall = time.monotonic(), time.time()
        torch.cuda._sleep(layer)
        for _ in range(layers):
            for _ in range(calls // layers):
                work = dist.all_reduce(tensor, async_op=True)
            torch.cuda._sleep(layer)
        work.wait()
        optimizer.step()
        tensor.tolist()
        return time.monotonic() - began, bool(probe and (probe.marks.problem or probe.marks.complete_since > wall))

    for _ in range(round(WARM_UP_SECONDS["gpu"] / STEP_SECONDS)):
        step()
    before = sum(probe.thread_seconds()) if probe else 0.0
    steps, unmarked = zip(*(step() for _ in range(round(seconds / STEP_SECONDS))), strict=True)
    threads = (sum(probe.thread_seconds()) - before) / sum(steps) if probe else 0.0
    return {"steps": steps, "unmarked": sum(unmarked), "threads": threads}


def results(torch, home: Path, bound: str, rates: tuple[int, ...], seconds: float) -> list[dict]:
    """Of jobs that run side by side."""
    with contextlib.ExitStack() as stack:
        flags = {"ranks": 1, "script": __file__, "bound": bound, "seconds": seconds}
        jobs = [stack.enter_context(torch.job(Path(tempfile.mkdtemp(dir=home)), **flags, rate=n)) for n in rates]
        time.sleep(WARM_UP_SECONDS[bound] + seconds)
        for job in jobs:
            job.wait_for((job.home / "result").exists, "the result")
            assert "fr-exporter:" not in job.output(), job.output()
        return [json.loads((job.home / "result").read_text()) for job in jobs]


def report_cpu_bound(torch, home: Path, seconds: float, targets) -> None:
    for rate, own in zip(RATES, results(torch, home, "cpu", RATES, seconds), strict=True):
        parts = ", ".join(f"{part} {share:.3%}" for part, share in own["shares"].items())
        print(f"{rate} a second, bound by the CPU: {parts}; {own['marked']:.0%} of the calls marked")
        targets.at_most(f"share of a step of {own['step']:.2f} s", 100 * sum(own["shares"].values()), TARGET, "%")


def report_gpu_bound(probed, plain, home: Path, seconds: float, targets) -> None:
    for rate in GPU_RATES:
        own, bare = (results(torch, home, "gpu", (rate,), seconds)[0] for torch in (probed, plain))
        step = statistics.fmean(bare["steps"])
        error = math.sqrt(sum(statistics.variance(one["steps"]) / len(one["steps"]) for one in (own, bare))) / step
        print(f"{rate} a second, bound by the GPU: the probe's threads {own['threads']:.2%} of a core")
        targets.at_most("steps without all their marks", own["unmarked"], 0)
        longer = statistics.fmean(own["steps"]) / step - 1
        targets.at_most(f"a step of {step:.3f} s is longer by, ± {error:.2%}", 100 * longer, TARGET, "%")


def main(only: str = "", seconds: str = "") -> int:
    from benchmarks.measure import Targets
    from tests.support.nogpu import machine

    targets = Targets()
    with machine() as probed, tempfile.TemporaryDirectory(dir="/dev/shm") as home:  # collectives meet in files
        if only != "gpu":
            report_cpu_bound(probed, Path(home), float(seconds or SECONDS["cpu"]), targets)
        if only != "cpu":
            with machine(probe=False) as plain:
                report_gpu_bound(probed, plain, Path(home), float(seconds or SECONDS["gpu"]), targets)
    return bool(targets.missed)


def train(home: str, bound: str, seconds: str, rate: str) -> None:
    import torch

    torch.cuda.set_device(0)
    result = (bound_by_the_cpu if bound == "cpu" else bound_by_the_gpu)(int(rate), float(seconds))
    Path(home, "draft").write_text(json.dumps(result))
    Path(home, "draft").rename(Path(home, "result"))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    sys.exit(train(*sys.argv[2::2]) if "--home" in sys.argv else main(*sys.argv[1:]))
