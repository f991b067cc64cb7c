"""Every job, fault and backend on one release of torch: `make test-torch VERSION=2.16.0`."""

import os

import pytest

from fr_exporter.torch_settings import release
from tests.nccl.checks import a_users_run_names_the_stuck_line, each_fault_is_named, stays_healthy, watched
from tests.support.nogpu import LATEST, machine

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

pytestmark = pytest.mark.timeout(300, func_only=True)


@pytest.fixture(scope="module")
def torch():
    with machine(VERSION) as started:
        yield started


@pytest.mark.parametrize("name", JOBS)
def test_pauses_raise_nothing_and_then_a_stuck_and_a_silent_rank_are_named(torch, tmp_path, name):
    with watched(torch, tmp_path, **JOBS[name]) as (exporter, job):
        stays_healthy(exporter, job)
        each_fault_is_named(exporter, job, "stuck", "gil")


@pytest.mark.parametrize("fault", ["killed", "wrong_size", "wrong_op", "wrong_order"])
@pytest.mark.parametrize("name", JOBS)
def test_a_fault_that_is_for_good_is_named(torch, tmp_path, name, fault):
    if (name, fault) == ("gloo", "wrong_size"):
        pytest.skip("gloo aborts the rank that receives too much")
    with watched(torch, tmp_path, **JOBS[name]) as (exporter, job):
        each_fault_is_named(exporter, job, fault)


def test_a_users_run_names_the_stuck_line(torch, tmp_path):
    assert "said once" not in a_users_run_names_the_stuck_line(tmp_path, VERSION)
