"""The event cache's estimate against a count, in real jobs. With EVENT_TABLE=1 and -s it prints the docs' table."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from tests.support.exporter import serve
from tests.support.nogpu import LATEST, OLDER_BACKEND, machine
from tests.support.prometheus import RULES, prometheus, target
from tests.support.rig import ROOT, program, wait_for

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).with_name("counted_job.py")
ALERT = "EventCacheMissing"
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


@pytest.mark.wide
def test_only_the_job_that_keeps_handles_raises_the_alert(tmp_path, monkeypatch):
    """The shipped rules, with their five and fifteen minutes cut to as many times three seconds."""
    shortened = RULES.read_text().replace("[5m]", "[15s]").replace("for: '15m'", "for: 45s")
    monkeypatch.setattr("tests.support.prometheus.rule_groups", lambda: yaml.safe_load(shortened)["groups"])
    with contextlib.ExitStack() as stack:
        torch, targets = stack.enter_context(machine(LATEST)), []
        for workload in ("plain", "leaking"):
            home, name = tmp_path / workload, {"FR_EXPORTER_TRAINING_JOB": workload}
            targets.append(target(stack.enter_context(serve(home)).address, pod=workload))
            stack.enter_context(torch.job(home, ranks=2, workload=workload, step_seconds=0.3, variables=name)).advance()
        server = stack.enter_context(prometheus(tmp_path / "prometheus", targets, interval="1s", small=True))

        def firing():
            alerts = server.api("alerts")["alerts"]
            return [own for own in alerts if (own["labels"]["alertname"], own["state"]) == (ALERT, "firing")]

        (alert,) = wait_for(firing, lambda: server.api("alerts"), 180)
        assert alert["annotations"]["summary"] == "2 of leaking's ranks keep allocating CUDA events after warm-up."
        server.evaluated_since(time.time() + 5)
        assert len(firing()) == 1
        measured = server.query("rank:fr_event_cache_requests:rate5m > 0")
        assert sorted(labels["training_job"] for labels, _ in measured) == ["leaking", "leaking", "plain", "plain"]
