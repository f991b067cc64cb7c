"""Ordinary jobs on which health, blame or acting would be a guess, in one exporter and through a hub."""

import contextlib
import json
from pathlib import Path

import pytest

from tests.support.exporter import serve
from tests.support.gloo import fork
from tests.support.live import STALL, ever_blamed, job_where, verdicts
from tests.support.nogpu import LATEST, OLDER_BACKEND, machine
from tests.support.rig import wait_for

pytestmark = pytest.mark.slow

JOB = Path(__file__).with_name("ordinary_job.py")


@contextlib.contextmanager
def exporters(home, *flags):
    with (
        serve(home, *STALL, *flags) as sidecar,
        serve(home / "hub", *STALL, *flags, f"--sidecars={sidecar.address}") as hub,
    ):
        yield sidecar, hub


def both_say(both, job, state, culprits=(), suspects=(), saying=""):
    def fits(report):
        named = tuple((culprit["rank"], culprit["cause"]) for culprit in report["culprits"])
        found = report["state"], named, tuple(report["suspects"])
        return found == (state, tuple(culprits), tuple(suspects)) and saying in report["summary"]

    return [job_where(exporter, job, fits, f"{state} {culprits} {suspects} {saying}") for exporter in both]


def states_after(exporter, state):
    seen = [line["state"] for line in verdicts(exporter)]
    return set(seen[len(seen) - seen[::-1].index(state) :])


def test_on_gloo(tmp_path):
    script = [JOB, "--home", tmp_path, "--episodes=all_read,lock,loop,early_call,sync_times_out"]
    with exporters(tmp_path) as both, fork(tmp_path, script, ranks=3) as job:
        for report in both_say(both, job, "standstill", saying="in until (ordinary_job.py:"):
            assert ("file server" in report["next_step"], report["page_due"]) == (True, False)
        (tmp_path / "all_read").touch()
        both_say(both, job, "desync", [(0, "absent")], [1])
        (tmp_path / "lock").touch()
        for report in both_say(both, job, "stalled", suspects=[0, 1], saying="keeps making other calls"):
            assert report["waiting"] == [2]
        (tmp_path / "loop").touch()
        for report in both_say(both, job, "desync", [(0, "absent")], saying="2 ranks wait on it"):
            assert (report["culprits"][0]["kind"], report["page_due"]) == ("checkpoint", False)
        (tmp_path / "early_call").touch()

        both_say(both, job, "stalled", suspects=[0], saying="engine-1")
        wait_for(lambda: "Timed out" in job.output(), "the timeout")
        for exporter in both:
            job_where(exporter, job, lambda report: "ranks waited" in report["summary"], "the ranks' ends")
            assert "engine-1" in json.loads(exporter.get("/api/v1/incidents"))["incidents"][0]["summary"]
            assert (ever_blamed(exporter), states_after(exporter, "stalled")) == ({(0, "absent")}, set())


@pytest.fixture(scope="module", params=[LATEST, pytest.param(OLDER_BACKEND, marks=pytest.mark.wide)])
def torch(request):
    with machine(request.param) as started:
        yield started


def on_nccl(torch, home, episodes):
    quick_abort = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 2000}  # the older backend waits a minute before it aborts
    return torch.job(home, ranks=3, script=JOB, variables=quick_abort, backend="nccl", episodes=episodes)


def test_a_stream_that_waits_for_an_engine_is_not_frozen_and_ranks_that_leave_are_no_majority(torch, tmp_path):
    with exporters(tmp_path) as both, on_nccl(torch, tmp_path, "engine_on_the_stream,most_leave") as job:
        both_say(both, job, "stalled", suspects=[0], saying="weight sync")
        both_say(both, job, "desync", [(1, "absent"), (2, "absent")], saying="left the job with status 1")
        assert {rank for exporter in both for rank, _ in ever_blamed(exporter)} == {1, 2}


@pytest.mark.wide
def test_a_mismatch_stays_named_through_its_timeout(torch, tmp_path):
    with exporters(tmp_path) as both, on_nccl(torch, tmp_path, "mismatch_times_out") as job:
        both_say(both, job, "desync", [(2, "mismatch")])
        both_say(both, job, "desync", [(2, "mismatch")], saying="the job has ended")
        assert [states_after(exporter, "desync") for exporter in both] == [set(), set()]


@pytest.mark.wide
def test_nothing_is_done_about_a_rank_in_its_handler_for_sigterm(torch, tmp_path):
    flags = ("--page-after=1", "--act-after=1", f"--on-hang=touch {tmp_path}/ran")
    with exporters(tmp_path, *flags) as both, on_nccl(torch, tmp_path, "preempted") as job:
        both_say(both, job, "stalled", suspects=[1, 2])
        wait_for(lambda: both[0].scrape().value("fr_rank_idle_seconds", rank=0) > 6, "a long shutdown")
        assert not (tmp_path / "ran").exists()
