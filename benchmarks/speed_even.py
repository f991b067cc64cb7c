"""A real even job must raise no alert and accuse no node: `python -m benchmarks.speed_even [MINUTES]`.

Four DDP ranks run on the emulated device. Their work varies by 4%, and they warm up, evaluate and save checkpoints.
"""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Targets
from tests.support.exporter import serve
from tests.support.nogpu import machine
from tests.support.rig import ROOT

JOB = {"script": ROOT / "tests/speed/job.py", "workload": "ddp", "work": 0.5, "noise": 0.04, "pauses": True}


def measure(home: Path, minutes: float, targets: Targets) -> None:
    scrapes = []
    with machine() as torch, serve(home) as exporter, torch.job(home, **JOB) as job:
        until = time.monotonic() + 60 * minutes
        while time.monotonic() < until:
            time.sleep(2)
            scrape = exporter.scrape()
            causes = {sample.labels["cause"] for sample in scrape.select("fr_slowdown_info")}
            scrapes.append((causes, bool(scrape.select("fr_world_slowdown_ratio"))))
        job.advance()
        print(*(line["summary"] for line in exporter.log() if line["msg"] == "speed"), sep="\n")
        speed = exporter.report()["jobs"][0]["speed"]
    costly = sum(bool(causes) for causes, _ in scrapes)
    print(f"{speed['steps']:,} steps. {speed['summary']} There was a cost in {costly} of {len(scrapes)} scrapes.")
    targets.at_most("scrapes with a lasting slowdown", sum(slowed for _, slowed in scrapes), 0)
    targets.at_most("scrapes that blame hardware", sum(bool(own & {"slow_gpu", "slow_link"}) for own, _ in scrapes), 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=30)
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), parser.parse_args().minutes, targets)
    raise SystemExit(bool(targets.missed))
