"""No failure of ours reaches the job."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.exporter import serve
from tests.support.gloo import launch, torchrun
from tests.support.live import STALL, only_job, wait_for_job
from tests.support.rig import missing, program, wait_for

pytestmark = pytest.mark.slow

SCENARIOS = Path(__file__).with_name("scenarios.py")


def scenario(home, name, *wrapper, **options):
    return launch(
        home, [*wrapper, sys.executable, "-W", "error::ResourceWarning", SCENARIOS, name, home / "job"], **options
    )


def warnings(job):
    assert "done" in job.output().splitlines(), job.output()
    assert "Traceback" not in job.output()
    return [line for line in job.output().splitlines() if line.startswith("fr-exporter")]


def test_with_no_exporter_then_one_that_is_killed_then_a_deleted_directory(tmp_path):
    with scenario(tmp_path, "plain") as job:
        job.wait_for_file("began")
        with serve(tmp_path) as exporter:
            wait_for_job(exporter, state="healthy")
        subprocess.run(["rm", "-r", tmp_path / "stats", tmp_path / "dumps"], check=True)
        assert job.finish() == 0
    assert len(warnings(job)) <= 1  # of a sample, if one fell due


def test_a_stats_directory_that_cannot_be_made(tmp_path):
    (tmp_path / "stats").touch()
    with scenario(tmp_path, "plain") as job:
        wait_for(lambda: "fr-exporter" in job.output(), "a warning")
        assert job.finish() == 0
    assert len(warnings(job)) == 1


@pytest.mark.parametrize(("options", "cause"), [("size=4k", "No space left"), ("ro", "Read-only")])
def test_a_tmpfs_that_is_full_or_read_only(tmp_path, options, cause):
    (tmp_path / "stats").mkdir()
    unshare = [program("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        missing("mount namespaces are not allowed here")
    mount = [*unshare, "sh", "-c", f'mount -t tmpfs -o {options} none "$0" && exec "$@"', tmp_path / "stats"]
    with scenario(tmp_path, "plain", *mount) as job:
        wait_for(lambda: "fr-exporter" in job.output(), lambda: f"a warning in {job.output()}")
        assert job.finish() == 0
    (warning,) = warnings(job)
    assert cause in warning


def test_a_changed_private_api_makes_the_probe_stand_down(tmp_path):
    with serve(tmp_path, *STALL) as exporter, scenario(tmp_path, "changed_api") as job:
        wait_for(lambda: exporter.scrape().value("fr_probe_ranks", recorder="unavailable"), "it to stand down")
        assert only_job(exporter)["state"] == "no_data"
        assert job.finish() == 0
    (warning,) = warnings(job)
    assert "standing down" in warning


def test_started_by_hand_on_a_torch_without_the_hook(tmp_path):
    stats = {"FR_EXPORTER_STATS_DIR": tmp_path / "stats", "FR_EXPORTER_DUMP_DIR": tmp_path / "dumps"}
    with serve(tmp_path) as exporter, scenario(tmp_path, "no_hook", probe=False, variables=stats) as job:
        wait_for(lambda: (exporter.scrape().value("fr_collective_completed_sequence") or 0) > 5, "positions")
        assert job.finish() == 0
    assert warnings(job) == []


def test_forked_children_are_no_ranks_and_their_ends_are_not_the_ranks(tmp_path):
    with serve(tmp_path) as exporter, scenario(tmp_path, "forks") as job:
        job.wait_for_file("began")
        wait_for(lambda: (exporter.scrape().value("fr_collective_completed_sequence") or 0) > 5, "positions")
        assert exporter.scrape().value("fr_rank_state", state="running") == 1
        assert len(list((tmp_path / "stats").glob("*.frstats"))) == 1
        assert [path.stat().st_size for path in (tmp_path / "stats").glob("*.term")] == [0]
        os.kill(job.process.pid, signal.SIGTERM)
        assert job.process.wait(60) == -signal.SIGTERM
        wait_for(lambda: exporter.scrape().value("fr_rank_end_timestamp_seconds", how="terminated"), "its end")


def test_a_programs_own_sigterm_handler_is_left_alone(tmp_path):
    with scenario(tmp_path, "own_sigterm_handler") as job:
        job.wait_for_file("began")
        os.kill(job.process.pid, signal.SIGTERM)
        assert job.process.wait(60) == 0
    assert warnings(job) == []
    assert list((tmp_path / "stats").glob("*.term")) == []


@pytest.mark.parametrize("name", ["own_faulthandler", "locals_are_freed"])
def test_the_program_finds_things_as_it_would_without_the_probe(tmp_path, name):
    with scenario(tmp_path, name) as job:
        assert job.process.wait(120) == 0, job.output()
    assert warnings(job) == []


def test_groups_created_and_destroyed_while_we_poll(tmp_path):
    with launch(tmp_path, [*torchrun(2), SCENARIOS, "churn", tmp_path / "job"]) as job:
        assert job.process.wait(200) == 0, job.output()
    assert "fr-exporter" not in job.output()
    assert len(list((tmp_path / "stats").glob("*.frstats"))) == 2  # the launcher has none
