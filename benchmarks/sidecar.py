"""A sidecar beside 8 live gloo ranks, and how soon it names each fault: `python -m benchmarks.sidecar [PART]`.

The parts are `footprint` and `faults`.
"""

import compileall
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import fr_exporter
from benchmarks.measure import Targets, family, megabytes
from tests.support.exporter import serve
from tests.support.gloo import training
from tests.support.live import wait_for_job

STALL_AFTER = 10
WATCH_SECONDS = 120
SCRAPE_SECONDS = 5
FAULTS = ("loader", "stop", "gil", "wrong_op", "wrong_order", "kill")


def footprint(home: Path, targets: Targets) -> None:
    with serve(home) as exporter, training(home, ranks=8, step_seconds=0.1):
        wait_for_job(exporter, ranks_in_sight=8)
        time.sleep(30)
        before, began, peak = exporter.scrape().value("fr_exporter_cpu_seconds_total"), time.perf_counter(), 0.0
        for _ in range(WATCH_SECONDS // SCRAPE_SECONDS):
            time.sleep(SCRAPE_SECONDS)
            scrape = exporter.scrape()
            peak = max(peak, megabytes(family(exporter.process.pid)))
        share = (scrape.value("fr_exporter_cpu_seconds_total") - before) / (time.perf_counter() - began)
        targets.at_most("memory with workers", peak, 100, " MB")
        targets.at_most("share of a core", 100 * share, 2, "%")
        scrapes = []
        for _ in range(500):
            began = time.perf_counter()
            exporter.get("/metrics", **{"Accept-Encoding": "gzip"})
            scrapes.append(1000 * (time.perf_counter() - began))
            time.sleep(0.02)
        targets.at_most("scrape p99", statistics.quantiles(scrapes, n=100)[-1], 50, " ms")
        own = Counter(s.labels["rank"] for s in scrape.samples if "rank" in s.labels and "group" not in s.labels)
        print(f"series a live rank, beside its three a group: {max(own.values())}")


def detection(home: Path, fault: str, targets: Targets) -> None:
    with serve(home) as exporter, training(home, ranks=6, fault=fault, at=100) as job:
        while not (culprits := exporter.scrape().culprits()):
            time.sleep(0.05)
        seconds = time.time() - float((job.home / "fault").read_text())
    targets.at_most(f"{fault}: {culprits} on /metrics after", seconds, STALL_AFTER + 2, " s")


def main(only: str = "") -> int:
    targets = Targets()
    with tempfile.TemporaryDirectory() as name:
        if only != "faults":
            compileall.compile_dir(Path(fr_exporter.__file__).parent, quiet=1)  # as pip does; compiling takes memory
            footprint(Path(name, "footprint"), targets)
        for fault in FAULTS if only != "footprint" else ():
            detection(Path(name, fault), fault, targets)
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
