"""One exporter on a shared volume of 1,024 dumps: `python -m benchmarks.serving`."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Targets, family, megabytes
from benchmarks.synthetic import culprit_of, write_job
from tests.support.exporter import Exporter, serve

SIZE, ENTRIES, CHANGES = 1024, 2000, 6
AS_PROMETHEUS = {"Accept": "application/openmetrics-text; version=1.0.0"}


def scrape_until(exporter: Exporter, blamed: bool) -> list[float]:
    """Scrapes twice a second or more, until the culprit is or is not named. Returns each scrape's duration."""
    durations = []
    while True:
        began = time.perf_counter()
        text = exporter.get("/metrics", **AS_PROMETHEUS)
        durations.append(time.perf_counter() - began)
        if (b"\nfr_rank_culprit{" in text) == blamed:
            return durations
        time.sleep(0.1)


def main() -> int:
    targets = Targets()
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        write_job(home / "staged", SIZE, ENTRIES)
        (home / "dumps").mkdir()
        with serve(home) as exporter:
            began = time.perf_counter()
            for file in (home / "staged").iterdir():
                file.rename(home / "dumps" / file.name)
            scrapes = scrape_until(exporter, blamed=True)
            print(f"{SIZE} dumps landed at once: the verdict took {time.perf_counter() - began:.1f} s")
            targets.at_most(f"the slowest of {len(scrapes)} scrapes meanwhile", max(scrapes), 1, " s")

            guilty, latencies = home / "dumps" / f"_dump_{culprit_of(SIZE)}", []
            shutil.copy2(guilty, home / "guilty")
            for change in range(CHANGES):
                time.sleep(3)
                shutil.copy2(home / "guilty", home / "draft")
                if change % 2 == 0:
                    os.truncate(home / "draft", 1000)  # now it cannot be read, so its rank is only a suspect
                    os.utime(home / "draft", (1e9, 1e9))
                began = time.perf_counter()
                (home / "draft").rename(guilty)
                while bool(exporter.report()["jobs"][0]["culprits"]) != bool(change % 2):  # cheaper than a scrape
                    time.sleep(0.05)
                scrape_until(exporter, blamed=bool(change % 2))
                latencies.append(time.perf_counter() - began)
            print(f"one changed dump: median {statistics.median(latencies):.2f} s")
            targets.at_most("the slowest, until a scrape has returned it", max(latencies), 1, " s")

            samples = exporter.scrape().samples
            fixed = sum("rank" not in sample.labels and "group" not in sample.labels for sample in samples)
            print(f"{len(samples)} series, {fixed} of them fixed; {megabytes(family(exporter.process.pid)):.0f} MB")
            targets.at_most("series a rank", (len(samples) - fixed) / SIZE, 60)
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
