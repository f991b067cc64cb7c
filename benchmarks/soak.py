"""One exporter while real ranks restart and dumps churn: `python -m benchmarks.soak [MINUTES]`, 20 by default."""

import itertools
import os
import shutil
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Targets, family, megabytes
from tests.support.exporter import Exporter, serve
from tests.support.gloo import training
from tests.support.live import verdicts
from tests.support.simulation import simulate

ENDINGS = ("finish", "terminate", "kill", "loader")  # the last two are rank 2's fault
ATTEMPT_SECONDS = 12
KEPT_FOLDERS = 6


def attempt(home: Path, number: int, faulty: dict[str, set[int]]) -> None:
    ending = ENDINGS[number % len(ENDINGS)]
    fault = {"fault": ending, "at": 60} if ending in ("kill", "loader") else {}
    variables = {"FR_EXPORTER_ATTEMPT": f"{ending}-{number}", "FR_EXPORTER_TRAINING_JOB": "live"}
    with training(home, step_seconds=0.05, variables=variables, **fault) as job:
        pids = [job.pid(rank) for rank in range(4)]
        for second in range(ATTEMPT_SECONDS):
            seed = number * ATTEMPT_SECONDS + second
            simulated = simulate(seed, mesh=(2, 2, 2))
            simulated.write(home / "staged").rename(home / f"dumps/churn/{seed}")
            faulty[f"churn/{seed}"] = set(simulated.faults)
            shutil.rmtree(home / f"dumps/churn/{seed - KEPT_FOLDERS}", ignore_errors=True)
            time.sleep(1)
        if ending == "finish":
            job.finish()
        for pid in pids if ending in ("terminate", "loader") else ():
            os.kill(pid, signal.SIGTERM)
        job.process.wait(60)
    shutil.rmtree(job.home)


def usage(home: Path, exporter: Exporter, faulty: dict[str, set[int]]) -> dict[str, float]:
    scrape = exporter.scrape()
    for sample in scrape.select("fr_world_info", source="probe"):
        faulty[sample.labels["world"]] = {2} if sample.labels["attempt"].startswith(("kill", "loader")) else set()
    files = [file for folder in ("stats", "dumps/fr-exporter") for file in (home / folder).rglob("*") if file.is_file()]
    return {
        "memory (MB)": megabytes(family(exporter.process.pid)),
        "descriptors": scrape.value("fr_exporter_open_fds"),
        "series": len(scrape.samples),
        "disk (MB)": sum(file.stat().st_size for file in files if file.exists()) / 1e6,
    }


def main(minutes: float) -> int:
    targets, history, faulty, deadline = Targets(), [], {}, time.monotonic() + 60 * minutes
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        (home / "dumps/churn").mkdir(parents=True)
        with serve(home, "--stall-after", "3") as exporter:
            for number in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
                attempt(home, number, faulty)
                history.append(usage(home, exporter, faulty))
        blamed = [(line, {culprit["rank"] for culprit in line["culprits"]}) for line in verdicts(exporter)]
        errors = [line for line in exporter.log() if line["level"] == "error"]
    wrong = [line for line, ranks in blamed if not ranks <= faulty[line["world"]]]
    print(f"{len(history)} attempts, {len(blamed)} verdicts, {sum(bool(ranks) for _, ranks in blamed)} with culprits")
    print(*wrong, *errors, sep="\n")
    targets.at_most("false culprits", len(wrong), 0)
    targets.at_most("errors logged", len(errors), 0)
    quarter = len(history) // 4
    for what in history[0]:
        second, last = (
            statistics.median(row[what] for row in rows) for rows in (history[quarter:][:quarter], history[-quarter:])
        )
        targets.at_most(f"{what}, last quarter over second ({last:.4g}, {second:.4g})", last / second, 1.1)
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if len(sys.argv) > 1 else 20))
