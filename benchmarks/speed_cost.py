"""What the timing of steps costs a job on the emulated device: `python -m benchmarks.speed_cost [SECONDS]`.

One rank takes steps of half a second. The timing's cost is CPU time: the optimizer's hook on every step, what a traced
step takes the training thread more than the others do, and all that the timing's own thread uses.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

STEP_SECONDS = 0.5
RATES = (10, 1000, 5000)  # collectives a second
FIRST_STEPS = 20  # which hold those that are traced in any job


def train(home: Path, rate: int, seconds: float) -> None:
    import torch
    import torch.distributed as dist

    from fr_exporter.probe.timing import hooks
    from fr_exporter.probe.torch import lifecycle

    torch.cuda.set_device(0)
    dist.init_process_group("nccl")
    tensor, timer, session = torch.ones(4, device="cuda"), hooks._hooks.timer, lifecycle._state.session
    optimizer = torch.optim.SGD([torch.nn.Parameter(tensor)], lr=0.1)
    (hook,) = sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks.values()
    steps, calls = [], round(rate * STEP_SECONDS)
    for step in range(FIRST_STEPS + round(seconds / STEP_SECONDS)):
        if step == FIRST_STEPS:
            since, own, others = time.monotonic(), timer.reporter.cpu, other_threads(session)
        began, traced, cpu = time.monotonic(), timer.trace is not None, time.thread_time()
        torch.cuda._sleep(int(STEP_SECONDS * 0.9e9))
        for _ in range(calls):
            dist.all_reduce(tensor)
        calling = time.thread_time() - cpu
        tensor.tolist()
        time.sleep(max(began + STEP_SECONDS - time.monotonic(), 0))
        cpu = time.thread_time()
        hook(optimizer, (), {})
        steps.append((traced, calling, time.thread_time() - cpu))
    elapsed, measured = time.monotonic() - since, steps[FIRST_STEPS:]
    plain, slower = (statistics.median(own for traced, own, _ in steps[2:] if traced == which) for which in (0, 1))
    count = sum(traced for traced, _, _ in measured)
    result = {
        "step": elapsed / len(measured),
        "traced": count,
        "steps": len(measured),
        "a trace": slower - plain,
        "training thread": (count * max(slower - plain, 0) + sum(own for _, _, own in measured)) / elapsed,
        "own thread": (timer.reporter.cpu - own) / elapsed,
        "other threads": (other_threads(session) - others) / elapsed,
    }
    (home / "draft").write_text(json.dumps(result))
    (home / "draft").rename(home / "result")
    dist.destroy_process_group()


def other_threads(session) -> float:
    threads = [thread.native_id for thread in (*session.threads, session.gpu.thread) if thread.native_id]
    return sum(int(Path(f"/proc/self/task/{thread}/schedstat").read_text().split()[0]) for thread in threads) / 1e9


def main(seconds: str = "120") -> int:
    from benchmarks.measure import Targets
    from tests.support.nogpu import machine

    targets = Targets()
    with machine() as torch, tempfile.TemporaryDirectory() as home:
        for rate in RATES:
            with torch.job(Path(home, str(rate)), ranks=1, script=__file__, rate=rate, seconds=seconds) as job:
                while not (job.home / "result").exists():
                    assert "Traceback" not in job.output(), job.output()
                    time.sleep(1)
                found = json.loads((job.home / "result").read_text())
            print(
                f"{rate} collectives a second: {found['traced']} of {found['steps']} steps of {found['step']:.2f} s "
                f"traced, for {found['a trace'] * 1e3:.1f} ms each; training thread {found['training thread']:.3%}, "
                f"own thread {found['own thread']:.3%}; the probe's other threads {found['other threads']:.3%}"
            )
            whole = found["training thread"] + found["own thread"] + found["other threads"]
            targets.at_most("the probe's CPU time, without the marks' hook", 100 * whole, 0.3, "%")
    return bool(targets.missed)


if __name__ == "__main__":
    if "--home" in sys.argv:
        train(Path(sys.argv[2]), int(sys.argv[4]), float(sys.argv[6]))
    else:
        sys.exit(main(*sys.argv[1:]))
