"""One exporter while NCCL jobs on the emulated device start late, run, straggle, stand still and hang:
`python -m benchmarks.soak_gpus [MINUTES [VERSION]]`, 20 minutes by default."""

import itertools
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Targets, family, megabytes
from tests.nccl import gpu_checks as checks
from tests.support.exporter import serve
from tests.support.live import STALL, verdicts
from tests.support.nogpu import machine

WORKLOADS = ("ddp", "graph", "two_groups", "pipeline", "fsdp")
HEALTHY_STEPS = 150


def attempt(torch, exporter, home: Path, number: int) -> None:
    """Every third has no fault. In the others all are rank 2's."""
    faulty, calls = number % 3 > 0, ("init_process_group", "new_group")
    (home / "job").mkdir()
    for call in calls if faulty else ():
        (home / f"job/hold-{call}").touch()
    shape = {"workload": WORKLOADS[number % len(WORKLOADS)], "read_every": (1, 8)[number % 2]}
    variables = {"FR_EXPORTER_TRAINING_JOB": "faulty" if faulty else "healthy"}
    with torch.job(home, script=checks.JOB, variables=variables, **shape) as job:
        checks.late_rank_is_named(exporter, job, *calls * faulty)
        job.advance(HEALTHY_STEPS)
        checks.standstill_is_reported(exporter, job)
        if faulty:
            job.fault("slow_gpu")
            job.advance(30)
            job.release()
            checks.hung_gpu_is_named(exporter, job)
        else:
            (job.home / "all-finish").touch()
            job.finish()
    job.wait_for(lambda: not exporter.report()["jobs"], "the world to be forgotten")
    shutil.rmtree(job.home)


def main(minutes: str = "20", *version: str) -> int:
    targets, memory, deadline = Targets(), [], time.monotonic() + 60 * float(minutes)
    with tempfile.TemporaryDirectory() as name, machine(*version) as torch:
        home = Path(name)
        with serve(home, *STALL, "--keep-ended", "1", FR_EXPORTER_DUMP_DIR=home / "unused") as exporter:
            for number in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
                attempt(torch, exporter, home, number)
                memory.append(megabytes(family(exporter.process.pid)))
        said, errors = verdicts(exporter), [line for line in exporter.log() if line["level"] == "error"]
    blamed = [(line, {culprit["rank"] for culprit in line["culprits"]}) for line in said]
    wrong = [line for line, ranks in blamed if not ranks <= ({2} if line["training_job"] == "faulty" else set())]
    print(f"{len(memory)} jobs, {len(said)} verdicts, {sum(bool(ranks) for _, ranks in blamed)} with culprits")
    print(*wrong, *errors, sep="\n")
    targets.at_most("false culprits", len(wrong), 0)
    targets.at_most("errors logged", len(errors), 0)
    targets.at_most("memory at the end over halfway", memory[-1] / memory[len(memory) // 2], 1.1)
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
