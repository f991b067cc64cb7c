"""Every job, fault and backend on one release of torch: `make test-torch VERSION=2.16.0`."""

import os

import pytest

from fr_exporter.torch_settings import release
from tests.nccl.checks import (
    a_users_run_names_the_stuck_line,
    analysed,
    blamed,
    each_fault_is_named,
    named,
    pauses_are_no_hang,
    watched,
)
from tests.support.exporter import serve
from tests.support.live import STALL, job_where
from tests.support.nogpu import LATEST, machine
from tests.support.rig import wait_for

VERSION = os.environ.get("NOGPU_TORCH", LATEST)
MIXED = "cpu:gloo,cuda:nccl"
JOBS = {name: {"workload": name} for name in ("ddp", "fsdp", "pipeline", "ring", "ahead")} | {
    "mesh": {"workload": "mesh", "bind": True},
    "checkpoint": {"workload": "checkpoint", "backend": MIXED},
    "mixed": {"workload": "ddp", "backend": MIXED},
    "gloo": {"workload": "ddp", "backend": "gloo", "cpu": True},
}
if release(VERSION) >= (2, 15):
    JOBS["lazy"] = {"workload": "pipeline", "backend": "nccl-lazy"}
if release(VERSION) == (2, 15):
    JOBS["legacy"] = {"workload": "ddp", "backend": "nccl-legacy"}

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300, func_only=True)]


@pytest.fixture(scope="module")
def torch():
    with machine(VERSION) as started:
        yield started


@pytest.mark.parametrize("name", JOBS)
def test_pauses_raise_nothing_and_then_a_stuck_and_a_silent_rank_are_named(torch, tmp_path, name):
    with watched(torch, tmp_path, **JOBS[name]) as (exporter, job):
        pauses_are_no_hang(exporter, job)
        each_fault_is_named(exporter, job, "stuck", "gil")


@pytest.mark.parametrize("fault", ["killed", "wrong_size", "wrong_op", "wrong_order"])
@pytest.mark.parametrize("name", JOBS)
def test_a_fault_that_is_for_good_is_named(torch, tmp_path, name, fault):
    if (name, fault) == ("gloo", "wrong_size"):
        pytest.skip("gloo aborts the rank that receives too much")
    with watched(torch, tmp_path, **JOBS[name]) as (exporter, job):
        each_fault_is_named(exporter, job, fault)


def test_neither_polling_nor_snapshots_blame_a_rank_that_waits_in_a_batch(torch, tmp_path):
    workers = [f"--worker={rank}=unix:{tmp_path}/{rank}.sock" for rank in range(4)]
    with serve(tmp_path / "polling", *STALL, *workers) as exporter:
        with torch.job(tmp_path, workload="ring_then_wait", control_plane=tmp_path, step_seconds=1.5) as job:
            if release(VERSION) == (2, 15):  # with steps so long that no counter lags, which would show the wait
                job.fault("stuck", 2)
                job_where(exporter, job, lambda own: "ranks 1-3 cannot be ruled out: may be" in own["summary"], "doubt")
            else:
                named(exporter, job, "stuck", 2)
            wait_for(lambda: len(list(tmp_path.glob("dumps/fr-exporter/*/*/rank_?"))) == 4, "every rank's snapshot")
        assert blamed(exporter) <= {(2, "absent")}
    (kept,) = analysed(tmp_path / "dumps")
    assert [culprit["rank"] for culprit in kept["culprits"]] == [2]


def test_a_users_run_names_the_stuck_line(torch, tmp_path):
    assert "said once" not in a_users_run_names_the_stuck_line(tmp_path, VERSION)
