"""The live path on recorder output in NCCL's documented shapes. No GPU is involved."""

import contextlib
import pickle
import sys
from pathlib import Path

import pytest

from tests.support.exporter import serve
from tests.support.live import STALL, ever_blamed, wait_for_job
from tests.support.rig import ROOT, clean_environment, process, wait_for
from tests.support.story import Story

pytestmark = pytest.mark.slow

HUGE_RING = {"TORCH_FR_BUFFER_SIZE": 2097152}


def tell(home, story, uid=True, inside_a_call=()):
    for recorder in story.recorders:
        state = {"recorder": recorder, "uid": uid, "inside_a_call": recorder.rank in inside_a_call}
        (home / "draft").write_bytes(pickle.dumps(state))
        (home / "draft").rename(home / f"{recorder.rank}.state")


@contextlib.contextmanager
def live(home, story, variables=None, **how):
    tell(home, story, **how)
    folders = {"FR_EXPORTER_STATS_DIR": home / "stats", "FR_EXPORTER_DUMP_DIR": home / "dumps", "PYTHONPATH": ROOT}
    with contextlib.ExitStack() as stack:
        exporter = stack.enter_context(serve(home, *STALL))
        for rank in range(story.size):
            command = [sys.executable, Path(__file__).with_name("nccl_rank.py"), home / f"{rank}.state"]
            stack.enter_context(process(command, env=clean_environment(**folders, **variables or {})))
        yield exporter


def pipeline(backend="nccl"):
    """Sends and receives leave each rank's counters of the default group far from its collectives'."""
    story = Story(4, backend=backend, tp=[[0, 1], [2, 3]]).run()
    for _ in range(9):
        story.transfer(0, ("send", 2), batched=True)
        story.transfer(2, ("recv", 0), batched=True)
    return story


@pytest.mark.parametrize("uid", [True, pytest.param(False, marks=pytest.mark.wide)])
def test_a_rank_that_never_sends_is_found_through_polluted_counters(tmp_path, uid):
    story = pipeline()
    story.transfer(0, ("recv", 2), finished=False, batched=True)
    story.call(group="tp", by=[1], finished=False)
    story.call(by=[3], finished=False)
    with live(tmp_path, story, uid=uid) as exporter:
        wait_for_job(exporter, state="desync", waiting=[0, 1, 3])
        wait_for(lambda: exporter.scrape().value("fr_p2p_waiting_operations", rank=0, peer=2, op="recv"), "a sample")
        positions = exporter.scrape().select("fr_collective_enqueued_sequence", group="nccl:0")
    assert [sample.value for sample in positions] == [3, 3, 3, 4]
    assert ever_blamed(exporter) == {(2, "absent")}


@pytest.mark.wide
def test_a_frozen_gpu_is_named_and_a_running_job_is_not_sampled(tmp_path):
    story = pipeline()
    with live(tmp_path, story) as exporter:

        def advanced():
            tell(tmp_path, story.run(1))
            return (exporter.scrape().value("fr_probe_cpu_seconds_total") or 0) and len(story[0].entries) > 150

        wait_for(advanced, "the job to run a while")
        assert exporter.scrape().value("fr_event_cache_hit_ratio", rank=1, source="estimated") > 0.5
        assert not list(tmp_path.glob("*.sampled"))
        story.call(group="tp", finished=[0, 1, 3])
        story.call(finished=False)
        tell(tmp_path, story)
        wait_for_job(exporter, state="desync", waiting=[0, 1, 3])
    assert ever_blamed(exporter) == {(2, "frozen")}


def test_above_the_cost_cap_counters_alone_name_an_absent_rank(tmp_path):
    story = pipeline()
    story.call(group="tp", by=[3], finished=False)
    with live(tmp_path, story, HUGE_RING) as exporter:
        wait_for(lambda: (exporter.scrape().value("fr_collective_lag_seconds", rank=2) or 0) > 6.5, "a long stall")
    assert ever_blamed(exporter) == {(2, "absent")}
    assert not list(tmp_path.glob("*.sampled"))


@pytest.mark.wide
def test_a_rank_that_misses_the_first_collective_while_peers_wait_for_the_communicator(tmp_path):
    story = Story(3)
    for rank in (0, 1):
        story[rank].numbers["default_pg"]["collective"] = 1
    with live(tmp_path, story, inside_a_call=(0, 1)) as exporter:
        wait_for_job(exporter, state="desync", waiting=[0, 1])
    assert ever_blamed(exporter) == {(2, "absent")}


@pytest.mark.wide
def test_a_hang_on_xccl_is_not_healthy_and_no_rank_that_waits_is_blamed(tmp_path):
    story = pipeline("xccl")
    story.call(by=[0, 1, 3], finished=False)
    with live(tmp_path, story, uid=False) as exporter:
        wait_for_job(exporter, state="standstill", ranks_in_sight=4)
    assert ever_blamed(exporter) == set()
