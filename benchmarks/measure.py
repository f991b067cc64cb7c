"""Timing a process tree, and reporting against a target."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import psutil


class Run(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the tree's summed resident memory
    output: str


def family(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.NoSuchProcess):
        return [parent := psutil.Process(pid), *parent.children(recursive=True)]
    return []


def megabytes(processes: Sequence[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 1e6


def run(command: Sequence[Any], **options: Any) -> Run:
    with tempfile.TemporaryFile("w+") as output:
        began, peak, members, polls = time.perf_counter(), 0.0, [], 0
        child = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)
        while child.poll() is None:
            members, polls = family(child.pid) if polls % 25 == 0 else members, polls + 1
            peak = max(peak, megabytes(members))
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        output.seek(0)
        return Run(seconds, peak, output.read())


class Targets:
    def __init__(self) -> None:
        self.missed = 0

    def at_most(self, what: str, value: float, target: float, unit: str = "") -> None:
        self.missed += value > target
        print(f"{'MISS' if value > target else 'ok  '} {what}: {value:.3g}{unit} (target {target:g}{unit})", flush=True)
