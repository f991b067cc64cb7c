"""A real even job must raise no alert and accuse no node: `python -m benchmarks.speed_even [MINUTES]`.

Four DDP ranks run on the emulated device. Their work varies by 4%, and they warm up, evaluate and save checkpoints.
"""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Targets
from fr_exporter.model.speed import SlowCause
from tests.support.exporter import serve
from tests.support.nogpu import machine
from tests.support.rig import ROOT

STRAGGLER_RATIO = 0.15  # the default of PersistentStraggler
JOB = {"script": ROOT / "tests/speed/job.py", "workload": "ddp", "work": 0.5, "noise": 0.04, "pauses": True}


def measure(home: Path, minutes: float, targets: Targets) -> None:
    scrapes = costly = accusing = alerting = 0
    with machine() as torch, serve(home) as exporter, torch.job(home, **JOB) as job:
        until = time.monotonic() + 60 * minutes
        while time.monotonic() < until:
            time.sleep(2)
            scrape = exporter.scrape()
            costs = scrape.select("fr_slowdown_info")
            hardware = [cost for cost in costs if SlowCause(cost.labels["cause"]).is_hardware]
            scrapes, costly = scrapes + 1, costly + bool(costs)
            accusing += any(cost.labels.get("node") for cost in hardware)
            alerting += any(cost.value > STRAGGLER_RATIO for cost in hardware) or bool(
                scrape.select("fr_world_slowdown_ratio")
            )
        job.advance()
        print(*(line["summary"] for line in exporter.log() if line["msg"] == "speed"), sep="\n")
        speed = exporter.report()["jobs"][0]["speed"]
    print(f"{speed['steps']:,} steps. {speed['summary']} There was a cost in {costly} of {scrapes} scrapes.")
    targets.at_most("scrapes that meet the condition of an alert on speed", alerting, 0)
    targets.at_most("scrapes that accuse a node", accusing, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=30)
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), parser.parse_args().minutes, targets)
    raise SystemExit(bool(targets.missed))
