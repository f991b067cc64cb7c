"""A rank that goes in and out of a wait that the recorder cannot see, from its probe's sections, second by second."""

import math
from dataclasses import replace

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.implied_waits import completed
from fr_exporter.feeds.feed import world_of_probes
from fr_exporter.model.gpu import Queue
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Probe
from fr_exporter.model.sight import Coverage
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import State
from fr_exporter.recorder.dumps.load import load
from fr_exporter.recorder.live import sections
from fr_exporter.recorder.live.gpu import GpuReading
from fr_exporter.recorder.live.rank import RankHistory, live_rank
from fr_exporter.recorder.refusal import Limits
from tests.nccl.test_dumps import DUMPS
from tests.support.story import assessed

GROUP = {"backend": "gloo", "name": "0", "desc": "default_pg", "members": [[0, 2, 1]], "id": 0}


class Probed:
    def __init__(self, number, called):
        identity = {"epoch": 1, "world": "w", "rank": number, "size": 2, "started": 1, "groups": [GROUP]}
        self._identity, self._called, self._memory = sections.read_identity(identity), called, RankHistory()

    def at(self, second, name, since=0.0, *, syncing=False, gpu=None):
        """It has finished five collectives, and is at a line that calls `name`."""
        counters = {"status": {"gloo": {"0": [self._called, -1, 5]}}, "calls": {"gloo:0": self._called}}
        pulse = sections.read_pulse(
            {"epoch": 1, "at": second, "progress": 1, "idle": second, "recorder": "on"} | counters
        )
        stack = sections.Stack(1, 1, (Frame("fetch", "train.py", len(name)),), (name,), (), since=since)
        rank = live_rank(self._identity, pulse, stack, self._memory, syncing=syncing, now=second, gpu=gpu)
        return replace(rank, probe=Probe())


def verdict_on(*ranks):
    return assessed(world_of_probes(ranks, 2, Coverage.OUT_OF_SCOPE))


def test_a_rank_that_polls_the_store_for_ever_does_not_pass_for_one_that_runs():
    waiter, poller = Probed(0, called=6), Probed(1, called=5)
    verdicts = [verdict_on(waiter.at(t, ".wait"), poller.at(t, ".sleep" if t % 5 else ".get")) for t in range(1, 60)]
    assert {(verdict.state, verdict.suspects) for verdict in verdicts[10:]} == {(State.STALLED, (1,))}


def test_ranks_that_all_poll_stand_still():
    ranks = Probed(0, called=5), Probed(1, called=5)
    verdicts = [verdict_on(*(rank.at(t, ".sleep" if t % 5 else ".get") for rank in ranks)) for t in range(1, 60)]
    assert [verdict.standstill.seconds for verdict in verdicts[10:]] == list(range(11, 60))


def test_a_rank_is_absent_only_once_it_has_been_out_of_its_wait_for_long_enough():
    waiter, late = Probed(0, called=6), Probed(1, called=5)
    verdicts = {t: verdict_on(waiter.at(t, ".wait"), late.at(t, ".sleep" if t > 30 else ".get")) for t in range(1, 60)}
    assert [t for t, verdict in verdicts.items() if verdict.culprits] == list(range(40, 60))


def test_a_gpu_that_was_read_during_a_weight_sync_is_not_taken_for_hung_as_the_sync_ends():
    rank, stuck = Probed(0, called=5), GpuReading(1, 1, 0.0, "on", 0.0, math.inf, False, "stuck")
    waits = [rank.at(t, ".synchronize", syncing=t <= 20, gpu=stuck).hidden_wait for t in (20, 21, 22, 23)]
    assert waits == [HiddenWait.WEIGHT_SYNC] * 3 + [HiddenWait.GPU]


def test_a_standstill_after_a_long_wait_counts_from_the_end_of_that_wait():
    ranks = Probed(0, called=5), Probed(1, called=5)
    verdict_on(*(rank.at(1000, ".get") for rank in ranks))
    assert verdict_on(*(rank.at(1021, ".sleep", since=1001) for rank in ranks)).standstill.seconds == 20


@pytest.mark.parametrize(("torch", "queue"), [("2.15.0+cu132", Queue.UNKNOWN), ("2.16.0+cu132", Queue.STUCK)])
def test_a_gpu_that_stops_after_a_batch_may_be_waiting_where_torch_records_the_batch_as_finished(torch, queue):
    group = GROUP | {"backend": "nccl2", "hooked": True, "members": [[0, 4, 1]]}
    raw = {"epoch": 1, "world": "w", "rank": 1, "size": 4, "started": 1, "groups": [group], "torch": torch}
    memory = RankHistory()
    memory.learn(load((DUMPS / "nccl2-batch-finished-at-once/rank_1").read_bytes(), 1, 30, Limits()))
    pulse = sections.read_pulse(
        {"epoch": 1, "at": 30, "progress": 1, "idle": 30, "recorder": "on", "status": {}, "calls": {}}
    )
    stopped = GpuReading(1, 1, 0.0, "on", 0.0, math.inf, False, "stuck")
    rank = live_rank(sections.read_identity(raw), pulse, None, memory, syncing=False, now=30, gpu=stopped)
    (rank,) = completed(world_of_probes([rank], 4, Coverage.OUT_OF_SCOPE), Policy()).ranks.values()
    assert (rank.gpu.queue, rank.unfinished) == (queue, queue is Queue.UNKNOWN)
