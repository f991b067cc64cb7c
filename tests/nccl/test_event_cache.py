"""The event cache's estimate against a count, in real jobs. With EVENT_TABLE=1 and -s it prints the docs' table."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.exporter import serve
from tests.support.nogpu import LATEST, OLDER_BACKEND, machine
from tests.support.rig import ROOT, program, wait_for

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).with_name("counted_job.py")
JOBS = [("ddp", 100, 0.02)]
VERSIONS = [LATEST, OLDER_BACKEND]
if TABLE := os.environ.get("EVENT_TABLE"):
    JOBS += [("ddp", 15, 0.5), ("fsdp", 100, 0.02), ("ahead", 2, 0.0), ("ring", 100, 0.02)]
    VERSIONS.insert(1, "2.15.0")


@pytest.fixture(scope="module", params=VERSIONS)
def torch(request, tmp_path_factory):
    variables = {"FR_EXPORTER_COUNT_EVENTS": 1}
    if request.param != OLDER_BACKEND:
        variables["LD_PRELOAD"] = library = tmp_path_factory.mktemp("count") / "pool_count.so"
        source = ROOT / "tests/probe/works/pool_count.cpp"
        subprocess.run([program("g++"), "-std=c++20", "-shared", "-fPIC", source, "-o", library], check=True)
    with machine(request.param, variables=variables) as started:
        yield started


def figures(exporter, source):
    """Rank 0's requests and misses."""
    scrape = exporter.scrape()
    requests, hits = (scrape.value(f"fr_event_cache_{n}_total", rank=0, source=source) for n in ("requests", "hits"))
    return None if requests is None else [int(requests), int(requests - hits)]


@pytest.mark.parametrize(("workload", "steps", "seconds"), JOBS)
def test_the_estimate_is_near_the_count(torch, tmp_path, workload, steps, seconds):
    """On the older backend a running job is not sampled, so the sample of the job at rest must not help."""
    flags = {"workload": workload, "steps": steps, "step_seconds": seconds}
    flags["variables"] = {"FR_EXPORTER_SAMPLE": "never"} if torch.version == OLDER_BACKEND else {}
    with serve(tmp_path, "--stall-after", "4") as exporter, torch.job(tmp_path, ranks=2, script=SCRIPT, **flags) as job:
        written = job.home / "count-0"
        count = json.loads(job.wait_for(lambda: written.exists() and written.read_text(), "the steps"))
        wait_for(lambda: len(exporter.scrape().select("fr_rank_state", state="idle")) == 2, "the ranks to rest")
        job.finish()
        if torch.version == OLDER_BACKEND:
            count = wait_for(lambda: figures(exporter, "counted"), "the count")
            assert "fr-exporter:" not in job.output()
        else:
            assert figures(exporter, "counted") is None
            assert job.output().count("fr-exporter:") == job.output().count("CUDA events are not counted") == 1
        requests, misses = figures(exporter, "estimated")
    print(f"\n{torch.version} {flags}: counted {count}, estimated {[requests, misses]}")
    assert workload == "ring" or requests == count[0]  # nccl2 records each member of a batch
    assert count[1] / 2 <= misses <= count[1] * 2  # on a crowded machine the watchdog's rounds are uneven
    assert not TABLE or workload == "ring" or misses == pytest.approx(count[1], rel=0.2)


@pytest.mark.wide
def test_the_estimate_sees_the_handles_that_a_job_keeps(torch, tmp_path):
    flags = {"workload": "leaking", "steps": 300, "step_seconds": 0.05}
    with serve(tmp_path) as exporter, torch.job(tmp_path, ranks=2, script=SCRIPT, **flags) as job:
        written = job.home / "count-0"
        count = json.loads(job.wait_for(lambda: written.exists() and written.read_text(), "the steps"))
        seen = []

        def has_settled():
            seen.append((time.monotonic(), figures(exporter, "estimated")[1]))
            return seen[-1][0] - min(at for at, misses in seen if misses == seen[-1][1]) > 5

        wait_for(has_settled, "the estimate to settle")
        job.finish()
        counted = (count or wait_for(lambda: figures(exporter, "counted"), "the count"))[1]
    print(f"\n{torch.version} {flags}: counted {counted}, estimated {seen[-1][1]}")
    assert counted > 290
    assert seen[-1][1] == pytest.approx(counted, rel=0.2)
