"""Worlds stay apart, and healthy jobs are left alone."""

import itertools
import signal
import sys
from pathlib import Path

import pytest

from tests.support.exporter import serve
from tests.support.gloo import fork, launch, torchrun, training
from tests.support.live import STALL, ever_blamed, jobs_of, only_job, verdicts, wait_for_job
from tests.support.rig import free_port, wait_for

pytestmark = pytest.mark.slow

SCENARIOS = Path(__file__).with_name("scenarios.py")


@pytest.fixture
def exporter(tmp_path):
    with serve(tmp_path, *STALL) as exporter:
        yield exporter


def scenario(home, name, **variables):
    return fork(home, [SCENARIOS, name, home / "job"], ranks=2, variables=variables)


def under_torchrun(home, name, *flags):
    return launch(home, [*torchrun(2, *flags), SCENARIOS, name, home / "job"])


def states(exporter):
    jobs = jobs_of(exporter)
    return sorted((job["state"], [c["rank"] for c in job["culprits"]], job["ranks_in_sight"]) for job in jobs)


def test_a_slow_start_pages_nobody_and_a_pause_of_all_and_a_clean_exit_are_no_hang(tmp_path, exporter):
    slow_start = {3: {"START_AFTER": tmp_path / "start"}}
    with training(tmp_path, fault="loader", rank=-1, uneven=True, per_rank=lambda r: slow_start.get(r, {})) as job:
        wait_for(lambda: exporter.scrape().value("fr_rank_late", rank=3, call="new_group"), "rank 3 to be late")
        wait_for(lambda: exporter.scrape().value("fr_rank_page_due", rank=3, kind="late_start") == 0, "its allowance")
        (tmp_path / "start").touch()
        job.wait_for_fault()
        wait_for(lambda: len(exporter.scrape().select("fr_rank_state", state="idle")) == 4, "all ranks to pause")
        assert job.finish() == 0
        wait_for_job(exporter, summary="the job has ended")
    since_it_started = itertools.takewhile(lambda line: not line["culprits"], reversed(verdicts(exporter)))
    assert {line["state"] for line in since_it_started} <= {"healthy", "standstill"}
    assert ever_blamed(exporter) == {(3, "absent")}
    assert exporter.scrape().select("fr_event_cache_requests_total") == []
    assert "fr-exporter" not in job.output()


def test_a_second_world_on_the_host_stays_apart(tmp_path, exporter):
    stats = {"FR_EXPORTER_STATS_DIR": tmp_path / "stats"}
    with (
        training(tmp_path, ranks=2, rank=1, fault="loader"),
        training(tmp_path / "b", ranks=2, per_rank=lambda _: stats),
    ):
        wait_for(lambda: states(exporter) == [("desync", [1], 2), ("healthy", [], 2)], lambda: states(exporter))


@pytest.mark.wide
def test_the_children_of_an_asynchronous_checkpoint_stay_apart(tmp_path, exporter):
    with under_torchrun(tmp_path, "async_save") as job:
        # The children's progress is their trainers', so nothing proves them healthy while those hang.
        wait_for(lambda: states(exporter) == [("desync", [1], 2), ("no_data", [], 2)], lambda: states(exporter))
        assert job.finish() == 0, job.output()
    assert len({line["world"] for line in verdicts(exporter) if line["culprits"]}) == 1


def test_a_busy_background_group_does_not_hide_a_stuck_training_thread(tmp_path, exporter):
    with scenario(tmp_path, "background_heartbeat"):
        wait_for_job(exporter, state="desync", waiting=[0])
    assert ever_blamed(exporter) == {(1, "absent")}


@pytest.mark.parametrize(("timeout", "culprits", "suspects"), [(8, [1], []), (0.5, [], [1])])
def test_a_hang_is_not_healthy_once_the_peers_catch_their_timeout(tmp_path, exporter, timeout, culprits, suspects):
    with scenario(tmp_path, "caught_timeout", TIMEOUT=timeout) as job:
        job.wait_for_file("caught")
        wait_for(lambda: exporter.scrape().value("fr_rank_state", rank=0, state="idle"), "the peer to have gone on")
        report = wait_for_job(exporter, suspects=suspects, waiting=[0])
    assert [culprit["rank"] for culprit in report["culprits"]] == culprits


def test_a_second_init_is_a_new_world_that_counts_from_zero(tmp_path, exporter):
    with scenario(tmp_path, "second_init") as job:
        report = wait_for_job(exporter, saying="barrier", state="desync")
        assert report["culprits"][0]["evidence"] == "never called barrier #4 in default_pg (gloo:0)"
        assert job.finish() == 0, job.output()
    assert ever_blamed(exporter) == {(1, "absent")}


def test_after_an_elastic_restart_the_old_attempt_alone_has_the_culprit(tmp_path, exporter):
    with under_torchrun(tmp_path, "restart", "--max-restarts", "1") as job:
        wait_for_job(exporter, ranks_in_sight=2)
        (job.home / "fail").touch()
        wait_for(lambda: states(exporter) == [("desync", [1], 2), ("healthy", [], 2)], lambda: states(exporter))
        scrape = exporter.scrape()
        assert job.finish() == 0, job.output()
    attempts = {s.labels["attempt"]: s.labels["world"] for s in scrape.select("fr_world_info")}
    assert scrape.value("fr_rank_culprit", world=attempts["0"], rank=1, cause="dead") == 1
    assert {line["state"] for line in verdicts(exporter) if line["world"] == attempts["1"]} == {"healthy"}


@pytest.mark.wide
def test_two_agents_agree_on_the_world_after_only_one_of_them_has_counted_a_restart(tmp_path, exporter):
    def agent(home, host):
        flags = ["--nnodes=2", "--nproc-per-node=1", "--max-restarts=3", "--monitor-interval=0.1", "--local-addr", host]
        flags += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=same"]
        command = [sys.executable, "-m", "torch.distributed.run", *flags, SCENARIOS, "restart_on_two_nodes", tmp_path]
        fresh_store = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1}  # gloo cannot restart on the old one
        return launch(home, ["env", f"FR_EXPORTER_STATS_DIR={tmp_path / 'stats'}", *command], variables=fresh_store)

    port = free_port()
    with agent(tmp_path / "a", "127.0.0.1"), agent(tmp_path / "b", "localhost"):
        first = wait_for_job(exporter, ranks_in_sight=2)
        (tmp_path / "fail").touch()
        second = wait_for_job(exporter, state="desync", waiting=[0], ranks_in_sight=2)
    assert second["world"] != first["world"]
    assert [(culprit["rank"], culprit["cause"]) for culprit in second["culprits"]] == [(1, "absent")]


def test_ranks_that_spell_the_stores_host_differently_are_one_world(tmp_path, exporter):
    spelling = [{"MASTER_ADDR": "127.0.0.1"}, {"MASTER_ADDR": "localhost"}]
    with training(tmp_path, ranks=2, rank=1, fault="loader", per_rank=spelling.__getitem__):
        wait_for(lambda: states(exporter) == [("desync", [1], 2)], lambda: states(exporter))


@pytest.mark.wide
def test_a_rank_is_named_among_hundreds_of_groups(tmp_path):
    """With the default --stall-after, since gloo's threads for so many groups can starve a rank for seconds."""
    with serve(tmp_path) as exporter, scenario(tmp_path, "many_groups") as job:
        wait_for_job(exporter, state="desync", waiting=[0])
    assert ever_blamed(exporter) == {(1, "absent")}
    assert "fr-exporter:" not in job.output()


def test_a_job_run_again_with_the_same_rendezvous_inherits_nothing_and_its_files_are_cleared(tmp_path):
    same = {"ranks": 2, "rank": 1, "variables": {"MASTER_PORT": free_port()}}
    with serve(tmp_path, *STALL, "--keep-ended", "8") as exporter:
        with training(tmp_path, fault="kill", **same):
            world = wait_for_job(exporter, state="desync")["world"]
        with training(tmp_path, **same) as job:
            assert wait_for_job(exporter, state="healthy", ranks_in_sight=2)["world"] != world
            assert job.finish() == 0
        wait_for(lambda: exporter.report()["jobs"] == [], "the ended world to go")
    assert [path.name for path in (tmp_path / "stats").iterdir() if not path.name.startswith("archive")] == []


def test_a_recorder_that_is_off_is_reported_and_never_healthy(tmp_path, exporter):
    with training(tmp_path, ranks=2, variables={"TORCH_FR_BUFFER_SIZE": 0}) as job:
        wait_for(lambda: exporter.scrape().value("fr_probe_ranks", recorder="off") == 2, "the recorder to be off")
        assert only_job(exporter)["state"] == "no_data"
        assert exporter.scrape().value("fr_collective_desync") is None
        assert job.finish() == 0
    assert job.output().count("Flight Recorder is off") == 2


def test_a_sidecar_reads_its_own_ranks_dumps_as_their_world_and_no_others(tmp_path):
    elsewhere = {"FR_EXPORTER_STATS_DIR": tmp_path / "other-pod"}
    flags = {
        "fault": "loader",
        "dump_to": tmp_path / "dumps",
        "dump_after": 3,
        "per_rank": lambda r: elsewhere if r < 2 else {},
    }
    with (
        serve(tmp_path, *STALL, "--local-ranks-only", "--linger", "600") as exporter,
        training(tmp_path, **flags) as job,
    ):
        wait_for_job(exporter, state="desync")
        exporter.process.send_signal(signal.SIGTERM)
        job.wait_for_dumps()
        read = exporter.scrape().value("fr_exporter_files_read_total")
        (tmp_path / "dumps/rank_0").write_bytes(b"not this pod's")
        (tmp_path / "dumps/rank_3").touch()
        wait_for(lambda: exporter.scrape().value("fr_exporter_files_read_total") > read, "its dump to be read")
        assert states(exporter) == [("desync", [2], 2)]
        assert exporter.report()["unreadable"] == []
        assert exporter.scrape().value("fr_probe_invisible_dump_ranks") == 0
