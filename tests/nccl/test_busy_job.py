"""A job with as many collectives as the emulated device can run keeps its marks."""

import pytest

from tests.nccl.checks import blamed, watched
from tests.support.live import job_where
from tests.support.nogpu import JOB, LATEST, OLDER_BACKEND, machine

pytestmark = [pytest.mark.slow, pytest.mark.wide, pytest.mark.timeout(600)]


@pytest.mark.parametrize("version", [LATEST, OLDER_BACKEND])
def test_its_hung_gpu_is_named(tmp_path, version):
    script = JOB.with_name("busy_job.py")
    with machine(version) as torch, watched(torch, tmp_path, ranks=2, script=script) as (exporter, job):
        job_where(exporter, job, lambda own: own["culprits"], "a culprit")
        assert blamed(exporter) == {(1, "frozen")}
    assert "fr-exporter:" not in job.output()
