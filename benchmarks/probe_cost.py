"""What the probe costs a real DDP job on gloo: `python -m benchmarks.probe_cost`.

Runs with and without it alternate, with the recorder on in both. Then one long run for each ring size, with the ring
full, reads the CPU time of the probe's threads from the kernel.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Targets
from tests.support.gloo import launch, torchrun

PAIRS, STEP_RUN_SECONDS = 6, 12
CPU_RUN_SECONDS = {2000: 128, 20000: 512}  # each a whole number of sampling periods


def probe_cpu_seconds() -> float:
    lifecycle = sys.modules.get("fr_exporter.probe.torch.lifecycle")
    threads = [thread.native_id for thread in lifecycle._state.session.threads] if lifecycle else []
    return sum(int(Path(f"/proc/self/task/{thread}/schedstat").read_text().split()[0]) for thread in threads) / 1e9


def train(seconds: float) -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(256, 256), torch.nn.ReLU())]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-4), torch.randn(256, 256)
    for _ in range(int(os.environ["TORCH_FR_BUFFER_SIZE"])):
        dist.all_reduce(torch.zeros(1))
    began, cpu, steps, done = time.perf_counter(), probe_cpu_seconds(), 0, torch.zeros(1)
    while not done:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        steps, done = steps + 1, torch.tensor([float(time.perf_counter() - began > seconds)])
        dist.all_reduce(done)
    elapsed = time.perf_counter() - began
    if dist.get_rank() == 0:
        print("result", elapsed / steps, (probe_cpu_seconds() - cpu) / elapsed, flush=True)
    dist.destroy_process_group()


def run(entries: int, seconds: float, probe: bool) -> tuple[float, float]:
    """Seconds a step, and the probe's share of a core."""
    command = [*torchrun(2), "-m", "benchmarks.probe_cost", seconds]
    with tempfile.TemporaryDirectory() as home:
        with launch(Path(home), command, probe=probe, variables={"TORCH_FR_BUFFER_SIZE": entries}) as job:
            job.process.wait()
        (line,) = (line for line in job.output().splitlines() if line.startswith("result"))
    return float(line.split()[1]), float(line.split()[2])


def main() -> int:
    targets, ratios, plain = Targets(), [], []
    for pair in range(PAIRS):
        order = (False, True) if pair % 2 else (True, False)
        steps = {probe: run(2000, STEP_RUN_SECONDS, probe)[0] for probe in order}
        ratios.append(steps[True] / steps[False])
        plain.append(1000 * steps[False])
    print(
        f"step time with over without: median {statistics.median(ratios):.3f}, {min(ratios):.3f} to {max(ratios):.3f}"
    )
    print(f"without the probe a step took {min(plain):.2f} to {max(plain):.2f} ms")
    for entries, seconds in CPU_RUN_SECONDS.items():
        targets.at_most(
            f"the probe's share of a core, {entries} entries", 100 * run(entries, seconds, True)[1], 0.2, "%"
        )
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(train(float(sys.argv[1])) if len(sys.argv) > 1 else main())
