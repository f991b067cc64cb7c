"""Real gloo jobs under the probe, with a script that knows nothing of it."""

import json
import os
import signal
import subprocess

import pytest

from tests.support.exporter import COMMAND, serve
from tests.support.gloo import torchrun, training
from tests.support.live import STALL, ever_blamed, only_job, verdicts, wait_for_job, with_stacks
from tests.support.rig import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def exporter(tmp_path):
    with serve(tmp_path, *STALL) as exporter:
        yield exporter


@pytest.mark.parametrize("started_by", ["fork", pytest.param("torchrun", marks=pytest.mark.wide)])
def test_a_rank_stuck_in_its_loader_is_named_with_its_function_until_it_resumes(tmp_path, exporter, started_by):
    with training(tmp_path, launcher=torchrun(4) if started_by == "torchrun" else None, fault="loader") as job:
        report = with_stacks(exporter, wait_for_job(exporter, saying="all_reduce", state="desync", waiting=[0, 1, 3]))
        assert report["culprits"][0]["now_in"]["function"] == "hold_until_released"
        assert "never called all_reduce #6 in mesh_" in report["summary"]
        scrape = exporter.scrape()
        assert scrape.culprits() == {2: "absent"}
        assert scrape.value("fr_collective_desync") == 1
        assert scrape.value("fr_collective_lag_operations", rank=2, group="gloo:2") == 1
        assert scrape.value("fr_collective_lag_seconds", rank=2) >= 2
        assert 0 < scrape.value("fr_collective_timeout_remaining_seconds", rank=3) <= 598
        assert scrape.value("fr_rank_resident_memory_bytes", rank=2) > 50e6

        snapshots = tmp_path / "dumps/fr-exporter/default" / report["world"]
        wait_for(lambda: len(list(snapshots.glob("rank_?"))) == 4, "a snapshot of every rank")
        analysed = subprocess.run([*COMMAND, "analyze", tmp_path / "dumps", "--json", *STALL], capture_output=True)
        (kept,) = json.loads(analysed.stdout)["jobs"]
        assert [(c["rank"], c["now_in"]["function"]) for c in kept["culprits"]] == [(2, "hold_until_released")]

        job.release()
        wait_for_job(exporter, state="healthy")
        assert exporter.scrape().culprits() == {}
        assert job.finish() == 0
    wait_for_job(exporter, summary="the job has ended")
    assert ever_blamed(exporter) == {(2, "absent")}
    assert sorted(path.name for path in snapshots.iterdir()) == [f"rank_{rank}.resumed" for rank in range(4)]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"fault": "gil"}, "unresponsive"),
        ({"fault": "wrong_op", "tp": 1}, "mismatch"),
        ({"fault": "wrong_order", "tp": 2, "ranks": 4}, "deadlock"),
        ({"fault": "loader", "at": 0}, "absent"),  # the very first collective of its groups
        ({"fault": "pause", "pause": 1}, "absent"),  # its time is up
        ({"fault": "crash"}, "dead"),
        ({"fault": "reset"}, "dead"),  # in its loader, in the words that a lost peer causes too
    ],
    ids=lambda value: value if isinstance(value, str) else value["fault"],
)
def test_the_faulty_rank_alone_is_blamed(tmp_path, exporter, flags, cause):
    with training(tmp_path, **flags):
        wait_for_job(exporter, state="desync", waiting=[0, 1, 3])
        assert exporter.scrape().culprits() == {2: cause}
        assert ever_blamed(exporter) == {(2, cause)}


def test_stopping_and_continuing_a_whole_job_blames_nobody(tmp_path):
    with serve(tmp_path, "--stall-after", "5") as exporter, training(tmp_path, ranks=3, tp=1, fault="loader") as job:
        pids = [job.pid(rank) for rank in range(3)]
        job.wait_for_fault()
        wait_for(lambda: exporter.scrape().value("fr_collective_lag_seconds", rank=2), "its peers to wait for it")
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: len(exporter.scrape().select("fr_rank_state", state="silent")) == 3, "all to be silent")
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
        wait_for(lambda: not exporter.scrape().select("fr_rank_state", state="silent"), "all to be heard again")
        job.release()
        assert job.finish() == 0
    assert ever_blamed(exporter) == set()


def test_a_stopped_process_is_unresponsive_until_it_continues(tmp_path, exporter):
    with training(tmp_path, fault="stop") as job:
        wait_for_job(exporter, state="desync")
        assert exporter.scrape().value("fr_rank_process_state", rank=2, state="stopped") == 1
        os.kill(job.pid(2), signal.SIGCONT)
        wait_for_job(exporter, state="healthy")
        assert job.finish() == 0
    assert ever_blamed(exporter) == {(2, "unresponsive")}


def test_a_killed_rank_is_told_from_those_that_torchrun_then_stops(tmp_path, exporter):
    with training(tmp_path, launcher=torchrun(4), fault="kill") as job:
        assert job.process.wait(120) != 0
        wait_for_job(exporter, state="desync")
    assert ever_blamed(exporter) == {(2, "dead")}
    with serve(tmp_path, *STALL) as late:  # one that saw none of it happen
        wait_for_job(late, state="desync")
        assert late.scrape().culprits() == {2: "dead"}


@pytest.mark.parametrize(("number", "suspects"), [(signal.SIGKILL, [0, 1, 2, 3]), (signal.SIGTERM, [])])
def test_ranks_that_go_together_are_no_culprits(tmp_path, exporter, number, suspects):
    with training(tmp_path, fault="loader", rank=-1) as job:
        job.wait_for_fault()
        wait_for(lambda: len(exporter.scrape().select("fr_rank_state", state="idle")) == 4, "all ranks to pause")
        for pid in [job.pid(rank) for rank in range(4)]:
            os.kill(pid, number)
        wait_for(lambda: len(exporter.scrape().select("fr_rank_end_timestamp_seconds")) == 4, "all ranks to end")
    assert only_job(exporter)["suspects"] == suspects
    assert ever_blamed(exporter) == set()


def test_the_culprit_stays_named_after_its_peers_time_out(tmp_path, exporter):
    with training(tmp_path, fault="loader", timeout=8):
        wait_for(lambda: len(exporter.scrape().select("fr_rank_state", state="failed")) == 3, "the peers to fail")
        assert exporter.scrape().culprits() == {2: "absent"}
    assert ever_blamed(exporter) == {(2, "absent")}


def test_a_rank_that_waits_in_a_gloo_receive_is_no_culprit(tmp_path, exporter):
    with training(tmp_path, fault="loader", relay=True):
        report = wait_for_job(exporter, state="desync", suspects=[3])
    assert "send or receive" in report["doubts"][0]["reason"]
    assert ever_blamed(exporter) == {(2, "absent")}


@pytest.mark.parametrize(("fault", "words"), [("store", "waits in the store"), ("sync", "waiting for engine-1")])
def test_a_rank_that_waits_out_of_the_recorders_sight_is_a_suspect(tmp_path, exporter, fault, words):
    with training(tmp_path, fault=fault):
        wait_for_job(exporter, saying=words, state="stalled", suspects=[2], waiting=[0, 1, 3])
    assert ever_blamed(exporter) == set()


def test_a_declared_pause_is_no_desync(tmp_path, exporter):
    with training(tmp_path, fault="pause") as job:
        wait_for(lambda: (exporter.scrape().value("fr_collective_lag_seconds", rank=2) or 0) > 4, "a long wait")
        assert only_job(exporter)["summary"] == "rank 2 declared a pause (checkpoint)"
        assert job.finish() == 0
        wait_for_job(exporter, summary="the job has ended")
    assert {line["state"] for line in verdicts(exporter)} == {"healthy"}


@pytest.mark.wide
def test_a_rank_that_is_late_on_every_step_gets_the_straggler_delay(tmp_path, exporter):
    def delays():
        found = {int(s.labels["rank"]): s.value for s in exporter.scrape().select("fr_straggler_delay_seconds_total")}
        return sum(found.values()) > 8 and found

    with training(tmp_path, fault="slow"):
        caused = wait_for(delays, "eight seconds of delay")
        scrape = exporter.scrape()
    assert caused[2] / sum(caused.values()) >= 0.8, caused
    assert 0 < scrape.value("fr_collective_sample_coverage_ratio") <= 1
    assert scrape.value("fr_collective_arrival_skew_seconds_count", op="all_reduce", description="mesh_tp") > 0
    waited = {int(s.labels["rank"]): s.value for s in scrape.select("fr_rank_waiting_seconds_total")}
    assert min(waited, key=waited.get) == 2
    assert ever_blamed(exporter) == set()
