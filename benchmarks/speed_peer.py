"""The same slow gloo jobs under the probe and under TraceML: `python -m benchmarks.speed_peer PATH/TO/traceml`.

The cost is the CPU time of rank 0's process in a step of an even job, against the same job with neither.
"""

import contextlib
import gc
import os
import re
import sys
import tempfile
import time
from pathlib import Path

STEPS, FIRST_MEASURED = 50, 16
WORK_SECONDS, SLOW_SECONDS = 0.1, 0.1
FAULTS = ("one-loader", "all-loaders", "collections", "one-rank-computes", "none")


def train(fault: str, under_traceml: bool) -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, step = dist.get_rank(), 0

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
    for step, batch in zip(range(STEPS), torch.utils.data.DataLoader(Batches(), batch_size=None), strict=False):
        if step == FIRST_MEASURED:
            began = time.process_time()
        with traced(model):
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
    if rank == 0:
        Path(os.environ["RESULT"]).write_text(str((time.process_time() - began) / (STEPS - FIRST_MEASURED)))
    dist.destroy_process_group()


def under_the_probe(fault: str, home: Path, *, probe: bool = True) -> str:
    from tests.support import gloo
    from tests.support.exporter import serve
    from tests.support.rig import wait_for

    flags = {"ranks": 2, "probe": probe, "variables": {"RESULT": home / "result"}}
    with serve(home) as exporter, gloo.fork(home, [__file__, "--train", fault], **flags) as job:
        assert job.process.wait() == 0, job.output()
        found = wait_for(lambda: [own["speed"] for own in exporter.report()["jobs"] if own["speed"]] or not probe, "it")
    return found[0]["summary"] if probe else ""


def under_traceml(traceml: str, fault: str, home: Path) -> str:
    from benchmarks.measure import run
    from tests.support.gloo import GLOO
    from tests.support.rig import clean_environment, free_port

    ports = [f"--master-port={free_port()}", f"--aggregator-port={free_port()}", "--aggregator-bind-host=127.0.0.1"]
    command = [traceml, "run", __file__, "--nproc-per-node=2", *ports, "--args", "--train", fault, "--traceml"]
    said = run(command, cwd=home, env=clean_environment(**GLOO, RESULT=home / "result")).output
    return " ".join(found.strip() for found in re.findall(r"(?:Verdict|Why): ([^|]*)", said)) or said[-2000:]


def main(traceml: str) -> int:
    from benchmarks.measure import Targets

    cpu, targets = {}, Targets()
    for fault in FAULTS:
        ways = {"the probe": under_the_probe, "TraceML": lambda *own: under_traceml(traceml, *own)}
        ways |= {"neither": lambda *own: under_the_probe(*own, probe=False)} if fault == "none" else {}
        for name, way in ways.items():
            with tempfile.TemporaryDirectory() as home:
                print(f"{fault}, {name}: {way(fault, Path(home))}", flush=True)
                cpu[name] = 1000 * float(Path(home, "result").read_text())
    ours, theirs = (cpu[name] - cpu["neither"] for name in ("the probe", "TraceML"))
    targets.at_most(f"CPU time added to a step's {cpu['neither']:.2f} ms, against TraceML's", ours, theirs, " ms")
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(train(sys.argv[2], "--traceml" in sys.argv) if "--train" in sys.argv else main(sys.argv[1]))
