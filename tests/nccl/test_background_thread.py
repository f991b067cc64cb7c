"""A background thread's collectives on a GPU hide neither a stuck training thread nor a failed one."""

import json

import pytest

from fr_exporter.stats.reader import read_stats
from tests.nccl.checks import blamed, watched
from tests.support.live import job_where
from tests.support.nogpu import JOB, LATEST, OLDER_BACKEND, machine
from tests.support.rig import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]  # it may have to install torch


def ends(folder):
    files = (read_stats(str(path)) for path in folder.glob("*.frstats"))
    return [json.loads(file.sections["end"].payload) for file in files if "end" in file.sections]


@pytest.mark.parametrize(
    ("version", "marks"),
    [
        (LATEST, "on"),
        pytest.param(LATEST, "off", marks=pytest.mark.wide),
        pytest.param(OLDER_BACKEND, "on", marks=pytest.mark.wide),
        pytest.param(OLDER_BACKEND, "off", marks=pytest.mark.wide),
    ],
)
def test_the_stuck_rank_is_absent_and_publishes_its_exception_before_it_exits(tmp_path, version, marks):
    flags = {"ranks": 2, "script": JOB.with_name("beside_job.py"), "variables": {"FR_EXPORTER_GPU_MARKS": marks}}
    with machine(version) as torch, watched(torch, tmp_path, **flags) as (exporter, job):
        report = job_where(exporter, job, lambda own: own["culprits"], "a culprit")
        assert (blamed(exporter), report["waiting"]) == ({(1, "absent")}, [0])
        (job.home / "go").touch()
        (end,) = wait_for(lambda: ends(tmp_path / "stats"), "rank 1 to publish its end")
    assert (end["error"], end["status"], end["frames"][0]["name"]) == ("ValueError: no such batch", 1, "load_batch")
    assert "fr-exporter:" not in job.output()
