"""A job with as many collectives as the emulated device can run. `pytest -s` prints how many that is."""

import tempfile
from pathlib import Path

import pytest

from tests.nccl.checks import blamed, watched
from tests.support.live import job_where
from tests.support.nogpu import JOB, LATEST, OLDER_BACKEND, machine

pytestmark = [pytest.mark.slow, pytest.mark.wide, pytest.mark.timeout(600)]
SCRIPT = JOB.with_name("busy_job.py")


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:  # the emulated collectives meet in files
        yield Path(name)


@pytest.mark.parametrize(("version", "flags"), [(LATEST, {}), (LATEST, {"burst": "passes"}), (OLDER_BACKEND, {})])
def test_its_hung_gpu_is_named(home, version, flags):
    with machine(version) as torch, watched(torch, home, ranks=2, script=SCRIPT, **flags) as (exporter, job):
        job.wait_for(lambda: "a second" in job.output(), "the hang")
        job_where(exporter, job, lambda own: own["culprits"], "a culprit")
        assert blamed(exporter) == {(1, "frozen")}
    assert "fr-exporter:" not in job.output()
    print(job.output())


def test_without_marks_the_hang_is_shown_with_the_reason_and_nobody_is_blamed(home):
    with machine() as torch, watched(torch, home, ranks=2, script=SCRIPT, burst="lasts") as (exporter, job):
        report = job_where(exporter, job, lambda own: "too frequent" in own["summary"], "the reason")
        assert (report["state"], blamed(exporter)) == ("stalled", set())
