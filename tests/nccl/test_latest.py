"""The latest torch, whose NCCL and gloo are both recorded through the hook, on an emulated device."""

import pytest

from tests.nccl import checks
from tests.nccl.checks import blamed, each_fault_is_named, pauses_are_no_hang, scenario, watched
from tests.support.exporter import serve
from tests.support.live import STALL, wait_for_job
from tests.support.nogpu import LATEST, machine, torchrun
from tests.support.rig import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300, func_only=True)]  # the fixture may have to install torch


@pytest.fixture(scope="module")
def torch(tmp_path_factory):
    with machine(LATEST, variables=checks.shrinking(tmp_path_factory.mktemp("library"))) as started:
        yield started


def test_a_users_run_names_the_stuck_line_and_adds_nothing_to_the_log(torch, tmp_path):
    output = checks.a_users_run_names_the_stuck_line(tmp_path, LATEST)
    assert "TORCH_NCCL" not in output
    assert "said once" not in output


@pytest.mark.wide
def test_two_agents_on_the_store_of_the_attempt_before_agree_on_a_new_world(torch, tmp_path):
    folders = ("--stats-dir", tmp_path / "stats", "--dump-dir", tmp_path / "dumps")
    two_nodes = {"ranks": 2, "nodes": [(), ()], "elastic": True}
    with serve(tmp_path, *STALL) as exporter, torchrun(tmp_path, LATEST, *folders, **two_nodes) as job:
        job.advance()
        (job.home / "late-1").touch()  # or it may read the old communicator's id from that store, and torch hangs
        communicators = set(job.home.glob("wire/*/init.0"))
        job.fault("killed", 1)
        first = wait_for_job(exporter, job, state="desync", ranks_in_sight=2)["world"]
        job.wait_for(lambda: set(job.home.glob("wire/*/init.0")) - communicators, "rank 0's new communicator")
        (job.home / "late-1").unlink()
        job.advance()
        second = wait_for_job(exporter, job, state="healthy", ranks_in_sight=2)["world"]
        job.fault("stuck", 0)
        report = wait_for_job(exporter, job, world=second, state="desync", waiting=[1])
        attempts = {own.labels["world"]: own.labels["attempt"] for own in exporter.scrape().select("fr_world_info")}
    assert [(culprit["rank"], culprit["cause"]) for culprit in report["culprits"]] == [(0, "absent")]
    assert attempts == {first: "0", second: "1"}


def test_a_gpu_that_hangs_before_any_collective_has_finished_is_named(torch, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/order-2").write_text("gpu")
    with watched(torch, tmp_path) as (exporter, job):
        report = wait_for_job(exporter, job, state="desync", waiting=[0, 1, 3])
        assert job.steps() == 0
    assert [(culprit["rank"], culprit["cause"]) for culprit in report["culprits"]] == [(2, "frozen")]


def test_a_pipeline_pauses_and_then_has_one_fault_after_another(torch, tmp_path):
    with watched(torch, tmp_path, workload="pipeline") as (exporter, job):
        pauses_are_no_hang(exporter, job)
        assert len(exporter.scrape().select("fr_collective_enqueued_sequence", group="nccl2:0")) == 4
        each_fault_is_named(exporter, job, "stuck", "gil", "wrong_order")


def test_a_mixed_group_is_read_whole_while_a_checkpoint_uses_its_other_half(torch, tmp_path):
    with watched(torch, tmp_path, workload="checkpoint", backend="cpu:gloo,cuda:nccl") as (exporter, job):
        job.advance(12)
        each_fault_is_named(exporter, job, "stuck", "wrong_size")


@pytest.mark.parametrize("flags", [{"backend": "nccl-lazy"}, {"backend": "gloo", "cpu": True}], ids=["lazy", "gloo"])
def test_backends_that_count_every_call_name_a_rank_that_never_sends(torch, tmp_path, flags):
    with watched(torch, tmp_path, workload="ring", **flags) as (exporter, job):
        each_fault_is_named(exporter, job, "stuck", "killed" if "cpu" in flags else "wrong_order")


def test_lag_is_measured_with_no_setting_and_no_duration_is_the_delay_of_noticing(torch, tmp_path):
    with watched(torch, tmp_path, step_seconds=0.5) as (exporter, job):
        job.fault("slow", 1)

        def delay(rank):
            return exporter.scrape().value("fr_straggler_delay_seconds_total", rank=rank) or 0

        wait_for(lambda: delay(1) > 0.3 + 3 * delay(0), "the slow rank to stand out", 60)
        scrape = exporter.scrape()

    def mean(name, op):
        labels = {"op": op, "description": "default_pg"}
        return scrape.value(f"{name}_sum", **labels) / scrape.value(f"{name}_count", **labels)

    assert mean("fr_collective_arrival_skew_seconds", "all_reduce") > 0.02
    assert mean("fr_collective_duration_seconds", "all_reduce") > 0.02
    # The end of a step's last collective is noticed only with the next step, half a second later.
    timed = scrape.value("fr_collective_duration_seconds_count", op="broadcast") or 0
    assert timed < scrape.value("fr_collective_arrival_skew_seconds_count", op="broadcast")


def test_the_control_plane_and_the_snapshots_name_the_rank_too(torch, tmp_path):
    workers = [f"--worker={rank}=unix:{tmp_path}/{rank}.sock" for rank in range(4)]
    with serve(tmp_path / "polling", *STALL, *workers) as exporter:
        with torch.job(tmp_path, control_plane=tmp_path) as job:
            checks.named(exporter, job, "stuck", 2)
            wait_for(lambda: len(list(tmp_path.glob("dumps/fr-exporter/*/*/rank_?"))) == 4, "every rank's snapshot")
        assert blamed(exporter) == {(2, "absent")}
    (kept,) = checks.analysed(tmp_path / "dumps")
    assert [(c["rank"], c["now_in"]["line"]) for c in kept["culprits"]] == [(2, checks.STUCK_LINE)]


def test_a_split_group_is_followed(torch, tmp_path):
    with scenario(torch, tmp_path, "split") as (exporter, job):
        wait_for_job(exporter, job, state="desync", waiting=[2])
        assert blamed(exporter) == {(3, "absent")}


def test_a_reconfigured_world_is_a_new_one_without_the_dropped_rank(torch, tmp_path):
    with scenario(torch, tmp_path, "reconfigured") as (exporter, job):
        wait_for_job(exporter, job, state="desync", size=3, ranks_in_sight=3, waiting=[0, 1])
        assert blamed(exporter) == {(2, "absent")}


def test_a_shrunk_world_which_torch_does_not_record_is_never_healthy(torch, tmp_path):
    with scenario(torch, tmp_path, "shrunk") as (exporter, job):
        assert "shrink_group" in wait_for_job(exporter, job, state="no_data", size=3, ranks_in_sight=3)["summary"]
        assert blamed(exporter) == set()


def test_a_job_whose_only_backend_is_not_recorded_is_never_healthy(torch, tmp_path):
    with scenario(torch, tmp_path, "unrecorded", ranks=2) as (exporter, job):
        assert "does not record" in wait_for_job(exporter, job, state="no_data", ranks_in_sight=2)["summary"]


def test_on_a_backend_that_tells_nothing_of_completion_the_rank_is_a_suspect(torch, tmp_path):
    with scenario(torch, tmp_path, "outside") as (exporter, job):
        wait_for_job(exporter, job, state="stalled", suspects=[3])
        assert blamed(exporter) == set()
