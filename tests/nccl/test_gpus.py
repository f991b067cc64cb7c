"""Hung and slow GPUs, graphs and start-up, on both NCCL backends. gpu_matrix.py has every shape."""

import subprocess
from pathlib import Path

import pytest

from tests.nccl import gpu_checks as checks
from tests.support.exporter import COMMAND
from tests.support.nogpu import LATEST, OLDER_BACKEND, machine, on_rig
from tests.support.rig import clean_environment, free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]  # it may have to install torch
HARMLESS = (
    "keeps_no_tensor,leaves_a_capture_alone,goes_on_after_a_capture_that_torch_refuses,leaves_gloo_alone,"
    "passes_on_what_a_signal_handler_raises,survives_forks,marks_on_the_autograd_thread,is_not_compiled"
)


@pytest.fixture(scope="module", params=[LATEST, OLDER_BACKEND])
def torch(request):
    with machine(request.param) as started:
        yield started


def test_a_late_rank_a_slow_gpu_and_then_a_hung_one_are_named_through_a_hub(torch, tmp_path):
    calls = ("init_process_group", "new_group")
    with checks.watched(torch, tmp_path, hub=True, holds=calls, workload="two_groups") as (hub, job):
        checks.late_rank_is_named(hub, job, *calls)
        checks.straggler_stands_out(hub, job, "slow_gpu")
        checks.hung_gpu_is_named(hub, job)


def test_between_replays_of_a_graph_no_hang_is_shown_as_healthy(torch, tmp_path):
    with checks.watched(torch, tmp_path, workload="graph") as (exporter, job):
        assert "never called replay #" in checks.stuck_rank_is_named(exporter, job)["summary"]
        checks.standstill_is_reported(exporter, job)
        checks.odd_stack_is_suspected(exporter, job)
        checks.hung_gpu_is_named(exporter, job, "gpu_then_read")


def run_marked(version, home, names):
    """In a process of its own, whose exit is part of the test."""
    rank = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "NOGPU_DIR": home}
    job = on_rig(version, "python", Path(__file__).with_name("marked_job.py"), "--checks", names)
    command = [*COMMAND, "run", "--stats-dir", home / "stats", "--dump-dir", home / "dumps", "--", *job]
    ran = subprocess.run(command, env=clean_environment(**rank), capture_output=True, text=True, timeout=300)
    assert (ran.returncode, ran.stdout) == (0, "done\n"), ran.stderr
    return ran.stderr


def test_the_hook_harms_nothing_and_lets_the_interpreter_exit(tmp_path):
    assert "fr-exporter:" not in run_marked(LATEST, tmp_path, HARMLESS)


def test_the_hook_leaves_a_job_whose_collectives_are_too_frequent(tmp_path):
    assert "fr-exporter:" not in run_marked(
        OLDER_BACKEND, tmp_path, "leaves_a_capture_alone,stands_down_and_comes_back"
    )


def test_a_fault_in_the_hook_is_one_warning(torch, tmp_path):
    script = Path(__file__).with_name("marked_job.py")
    with torch.job(tmp_path, ranks=1, script=script, checks="swallows_its_own_fault") as job:
        job.wait_for(lambda: "done" in job.output(), "the job to finish")
    assert job.output().count("fr-exporter: gpu dropped") == 1


def test_the_gpu_is_known_though_cuda_starts_after_the_process_group(torch, tmp_path):
    with checks.watched(torch, tmp_path, backend="gloo") as (exporter, job):

        def uuids():
            return {sample.labels.get("gpu_uuid", "") for sample in exporter.scrape().select("fr_rank_info")}

        job.wait_for(lambda: {uuid[:6] for uuid in uuids()} == {f"GPU-0{n}" for n in range(1, 5)}, "four GPUs")
