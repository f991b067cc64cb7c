"""Checks the probe on real NCCL: `make check-gpu`. Each fault runs as a job of its own, on every GPU of this host."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from fr_exporter.cli.demo import live_job
from fr_exporter.feeds.settings import Root, Settings
from fr_exporter.model.snapshot import Job, Snapshot
from fr_exporter.monitor.monitor import Monitor
from fr_exporter.story.summary import summary

PATIENCE_SECONDS = 180
CAUSES = {"loader": (2, "absent"), "gil": (2, "unresponsive"), "kill": (2, "dead"), "wrong-order": (4, "deadlock")}


def check(fault: str, ranks: int, backend: str, passed: Callable[[Job, Snapshot], bool]) -> bool:
    """Fails at once if any rank but the faulty one is ever blamed."""
    guilty = set() if fault == "none" else {ranks // 2}
    with tempfile.TemporaryDirectory() as home:
        monitor = Monitor(Settings((Root(f"{home}/dumps"),), f"{home}/stats"))
        monitor.start()
        verdict, said, deadline = None, "no rank published", time.monotonic() + PATIENCE_SECONDS
        with live_job(Path(home), ranks, f"--fault={fault}", f"--backend={backend}"):
            while verdict is None and time.monotonic() < deadline:
                time.sleep(0.2)
                for job in (snapshot := monitor.snapshot).jobs:
                    said = summary(job)
                    if not {culprit.rank for culprit in job.verdict.culprits} <= guilty:
                        verdict = False
                    elif passed(job, snapshot):
                        verdict = True
            monitor.stop()
    print(f"{'ok  ' if verdict else 'FAIL'} {fault}: {said}", flush=True)
    return bool(verdict)


def runs_well(job: Job, snapshot: Snapshot, backend: str) -> bool:
    """Every rank advances, a periodic sample has been read, and on NCCL the event cache has a figure."""
    ranks = job.world.ranks.values()
    advanced = all(r.trace and (p := r.positions.get(f"{backend}:0")) and (p.completed or 0) > 200 for r in ranks)
    records = snapshot.records.get(job.name)
    return len(ranks) == job.world.size and advanced and (backend == "gloo" or bool(records and records.event_caches))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("nccl", "gloo"), default="nccl")
    backend = parser.parse_args().backend
    ranks = torch.cuda.device_count() if backend == "nccl" else 4
    if not ranks:
        sys.exit("torch sees no GPU here")
    os.environ.setdefault("FR_EXPORTER_SAMPLE", "on")
    results = [check("none", ranks, backend, lambda job, snapshot: runs_well(job, snapshot, backend))]
    for fault, (needed, cause) in CAUSES.items():
        if ranks < needed:
            print(f"skip {fault}: needs {needed} GPUs")
        else:
            results.append(check(fault, ranks, backend, lambda job, _, cause=cause: _causes(job) == [cause]))
    return not all(results)


def _causes(job: Job) -> list[str]:
    return [culprit.cause.value for culprit in job.verdict.culprits]


if __name__ == "__main__":
    sys.exit(main())
