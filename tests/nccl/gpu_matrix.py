"""Hung and slow GPUs, graphs and start-up in every shape, on one release: `make test-torch VERSION=2.16.0`."""

import os

import pytest

from fr_exporter.torch_settings import release
from tests.nccl import gpu_checks as checks
from tests.support.live import job_where
from tests.support.nogpu import LATEST, machine

VERSION = os.environ.get("NOGPU_TORCH", LATEST)
BLIND_TO_BATCHES = release(VERSION) == (2, 15)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300, func_only=True)]
either_way = pytest.mark.parametrize("hub", [False, True], ids=["alone", "hub"])


@pytest.fixture(scope="module")
def torch():
    with machine(VERSION) as started:
        yield started


@either_way
@pytest.mark.parametrize("workload", ["plain", "ddp", "two_groups", "fsdp", "pipeline", "ring", "graph"])
def test_a_stuck_rank_and_then_a_hung_gpu_are_named(torch, tmp_path, workload, hub):
    with checks.watched(torch, tmp_path, hub=hub, workload=workload, read_every=3) as (exporter, job):
        if workload == "graph":
            checks.stuck_rank_is_named(exporter, job)
        if BLIND_TO_BATCHES and workload in ("pipeline", "ring"):
            checks.hung_gpu_goes_unnamed(exporter, job, "when a batch of sends and receives ends")
        else:
            checks.hung_gpu_is_named(exporter, job)


@pytest.mark.skipif(BLIND_TO_BATCHES, reason="on this release a rank that sends or receives may always be waiting")
@either_way
def test_a_hung_gpu_is_named_in_a_pipeline_with_timing_on(torch, tmp_path, hub):
    timing = {"TORCH_NCCL_ENABLE_TIMING": 1}
    with checks.watched(torch, tmp_path, hub=hub, workload="pipeline", variables=timing) as watched:
        checks.hung_gpu_is_named(*watched)


@either_way
def test_a_hung_gpu_is_named_though_its_rank_never_gets_to_call(torch, tmp_path, hub):
    with checks.watched(torch, tmp_path, hub=hub) as watched:
        checks.hung_gpu_is_named(*watched, "gpu_then_read")


@either_way
def test_a_rank_that_holds_the_gil_is_named_with_its_line(torch, tmp_path, hub):
    with checks.watched(torch, tmp_path, hub=hub, workload="two_groups") as watched:
        checks.silent_rank_is_named_with_its_line(*watched)


@pytest.mark.parametrize(("fault", "cause"), [("stuck", "absent"), ("gpu", "frozen")])
def test_in_a_hang_no_sidecar_says_healthy_or_sends_its_detail_again(torch, tmp_path, fault, cause):
    with checks.watched_by_all(torch, tmp_path, hub=True, workload="two_groups") as ((*sidecars, hub), job):
        job.fault(fault)
        checks.named(hub, job, cause)
        for sidecar in sidecars:
            checks.sidecar_shows_no_health_and_its_detail_rests(sidecar, job)


@either_way
@pytest.mark.parametrize("bind", [False, True], ids=["lazy", "bound"])
def test_a_rank_that_is_late_for_each_call_of_set_up_is_named(torch, tmp_path, bind, hub):
    calls = ("init_process_group", "new_group", *["split_group"] * bind)
    with checks.watched(torch, tmp_path, hub=hub, holds=calls, **{"bind": True} if bind else {}) as (exporter, job):
        checks.late_rank_is_named(exporter, job, *calls)
        checks.recovers(exporter, job)


@either_way
def test_a_standstill_is_reported_and_an_odd_stack_suspected(torch, tmp_path, hub):
    with checks.watched(torch, tmp_path, hub=hub) as watched:
        checks.standstill_is_reported(*watched)
        checks.odd_stack_is_suspected(*watched)


@either_way
@pytest.mark.parametrize("fault", ["slow_gpu", "slow"])
@pytest.mark.parametrize("workload", ["ddp", "two_groups"])
def test_no_rank_stands_out_until_one_is_slow(torch, tmp_path, workload, fault, hub):
    read_every = 1 if fault == "slow" else 20
    with checks.watched(torch, tmp_path, hub=hub, workload=workload, read_every=read_every) as (exporter, job):
        checks.no_rank_stands_out(exporter, job)
        print("its share:", checks.straggler_stands_out(exporter, job, fault))


def test_without_marks_the_verdict_says_what_it_cannot_see(torch, tmp_path):
    with checks.watched(torch, tmp_path, variables={"FR_EXPORTER_GPU_MARKS": "off"}) as watched:
        checks.hung_gpu_goes_unnamed(*watched, "GPU_MARKS is off")


@either_way
def test_a_rank_that_is_stuck_while_all_others_wait_in_batches_is_pointed_at(torch, tmp_path, hub):
    with checks.watched(torch, tmp_path, hub=hub, workload="ring_then_wait") as (exporter, job):
        job.fault("stuck")
        if BLIND_TO_BATCHES:
            report = job_where(exporter, job, lambda own: own["suspects"] == [2], "rank 2 alone to be a suspect")
            assert report["state"] == "stalled"
        else:
            checks.named(exporter, job, "absent")
