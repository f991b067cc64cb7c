"""The last torch whose NCCL records itself, on an emulated device."""

import subprocess

import pytest

from tests.nccl import checks
from tests.nccl.checks import blamed, each_fault_is_named, pauses_are_no_hang, scenario, watched
from tests.support.exporter import COMMAND
from tests.support.live import wait_for_job
from tests.support.nogpu import JOB, OLDER_BACKEND, machine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300, func_only=True)]  # the fixture may have to install torch


@pytest.fixture(scope="module")
def torch(tmp_path_factory):
    with machine(OLDER_BACKEND, variables=checks.shrinking(tmp_path_factory.mktemp("library"))) as started:
        yield started


def test_a_mesh_pauses_and_then_has_one_fault_after_another(torch, tmp_path):
    with watched(torch, tmp_path, workload="mesh", bind=True) as (exporter, job):
        pauses_are_no_hang(exporter, job)
        each_fault_is_named(exporter, job, "stuck", "gil", "wrong_op")
    assert "deprecated" not in job.output()


def test_a_rank_that_never_sends_its_part_of_a_batch_is_named_in_a_mixed_group(torch, tmp_path):
    with watched(torch, tmp_path, workload="ring", backend="cpu:gloo,cuda:nccl") as (exporter, job):
        each_fault_is_named(exporter, job, "stuck", "killed")


def test_a_shrunk_world_is_a_new_one_without_the_dropped_rank(torch, tmp_path):
    with scenario(torch, tmp_path, "shrunk") as (exporter, job):
        wait_for_job(exporter, job, state="desync", size=3, ranks_in_sight=3, waiting=[0, 1])
        assert blamed(exporter) == {(2, "absent")}


def test_a_backend_that_cannot_be_read_is_never_healthy_and_everything_says_what_to_do(torch, tmp_path):
    remedy = 'has no recorder for the backend nccl2: use backend="nccl", or torch 2.15 or later'
    with watched(torch, tmp_path, ranks=2, backend="cpu:gloo,cuda:nccl2") as (exporter, job):
        job.advance(10)
        assert remedy in wait_for_job(exporter, job, state="no_data", ranks_in_sight=2)["summary"]
        doctor = subprocess.run([*COMMAND, "doctor", "--stats-dir", tmp_path / "stats"], capture_output=True, text=True)
        job.finish()
    assert remedy in " ".join(doctor.stdout.split())
    assert job.output().count(remedy) == 2


@pytest.mark.slow
def test_a_long_capture_of_a_transfer_is_left_alone_with_marks_on_and_off(torch, tmp_path):
    def marks(rank):
        return {"FR_EXPORTER_GPU_MARKS": ("on", "off")[rank]}

    with torch.job(tmp_path, ranks=2, script=JOB.with_name("capturing_job.py"), per_rank=marks) as job:
        job.wait_for(lambda: job.output().count("done") == 2, "the job to finish")
    assert "Failed to update state" not in job.output()
    assert "fr-exporter:" not in job.output()
