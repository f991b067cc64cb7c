"""The same slow gloo jobs under the probe and under TraceML: `python -m benchmarks.speed_peer PATH/TO/traceml`.

Each fault doubles a step from the first one on. The probe must name its cause and rank, with a share of a half, and
TraceML's verdict is printed beside that. The cost is the CPU time of rank 0's process, all threads included, in a step
of an even job, against the same job with neither.
"""

import contextlib
import gc
import os
import re
import sys
import tempfile
import time
from pathlib import Path

SLOW_STEPS, EVEN_STEPS, FIRST_MEASURED = 50, 250, 16
WORK_SECONDS, SLOW_SECONDS = 0.1, 0.1
FAULTS = {
    "one-loader": [("data_loader", [1])],
    "all-loaders": [("data_loader", [])],
    "collections": [("garbage_collection", [])],
    "one-rank-computes": [("host_code", [1])],
    "none": [],
}


def train(fault: str, under_traceml: bool) -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, step, steps = dist.get_rank(), 0, SLOW_STEPS if FAULTS[fault] else EVEN_STEPS

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                time.sleep(SLOW_SECONDS * (fault == "all-loaders" or (fault, rank) == ("one-loader", 1)))
                yield torch.ones(4, 8)

    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            time.sleep(SLOW_SECONDS)

    class Model(torch.nn.Linear):
        def forward(self, batch):
            if fault == "collections" and step % 2 == rank:
                Garbage()
                gc.collect()
            time.sleep(WORK_SECONDS + SLOW_SECONDS * ((fault, rank) == ("one-rank-computes", 1)))
            return super().forward(batch)

    model = torch.nn.parallel.DistributedDataParallel(Model(8, 8))
    optimizer, traced = torch.optim.SGD(model.parameters(), lr=1e-3), contextlib.nullcontext
    if under_traceml:
        import traceml_ai

        traceml_ai.init(mode="auto")
        traced = traceml_ai.trace_step
    gc.freeze()
    for step, batch in zip(range(steps), torch.utils.data.DataLoader(Batches(), batch_size=None), strict=False):
        if step == FIRST_MEASURED:
            began = time.process_time()
        with traced(model):
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
    if rank == 0:
        Path(os.environ["RESULT"]).write_text(str((time.process_time() - began) / (steps - FIRST_MEASURED)))
    dist.destroy_process_group()


def under_the_probe(fault: str, home: Path, *, probe: bool = True) -> dict | None:
    from tests.support import gloo
    from tests.support.exporter import serve
    from tests.support.rig import wait_for

    flags = {"ranks": 2, "probe": probe, "variables": {"RESULT": home / "result"}}
    with serve(home) as exporter, gloo.fork(home, [__file__, "--train", fault], **flags) as job:
        assert job.process.wait() == 0, job.output()
        found = wait_for(lambda: [own["speed"] for own in exporter.report()["jobs"] if own["speed"]] or not probe, "it")
    return found[0] if probe else None


def under_traceml(traceml: str, fault: str, home: Path) -> str:
    from benchmarks.measure import run
    from tests.support.gloo import GLOO
    from tests.support.rig import clean_environment, free_port

    home.mkdir(parents=True)
    ports = [f"--master-port={free_port()}", f"--aggregator-port={free_port()}", "--aggregator-bind-host=127.0.0.1"]
    command = [traceml, "run", __file__, "--nproc-per-node=2", *ports, "--args", "--train", fault, "--traceml"]
    said = run(command, cwd=home, env=clean_environment(**GLOO, RESULT=home / "result")).output
    return " ".join(found.strip() for found in re.findall(r"(?:Verdict|Why): ([^|]*)", said)) or said[-2000:]


def main(traceml: str) -> int:
    from benchmarks.measure import Targets

    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        for fault, causes in FAULTS.items():
            speed = under_the_probe(fault, Path(folder, fault, "probe"))
            print(f"{fault}\n  the probe: {speed['summary']}")
            print(f"  TraceML: {under_traceml(traceml, fault, Path(folder, fault, 'traceml'))}")
            shares = {(cost["cause"], *cost["ranks"]): cost["share"] for cost in speed["costs"]}
            errors = [
                abs(shares.pop((cause, *ranks), 0.0) - SLOW_SECONDS / speed["step_seconds"]) for cause, ranks in causes
            ]
            targets.at_most("the probe's worst error in a share", max([0.0, *errors, *shares.values()]), 0.05)
        under_the_probe("none", Path(folder, "none", "neither"), probe=False)
        bare, ours, theirs = (
            1000 * float(Path(folder, "none", way, "result").read_text()) for way in ("neither", "probe", "traceml")
        )
    targets.at_most(f"CPU time added to a step's {bare:.2f} ms, against TraceML's", ours - bare, theirs - bare, " ms")
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(train(sys.argv[2], "--traceml" in sys.argv) if "--train" in sys.argv else main(sys.argv[1]))
