"""Calls that make or destroy a group, and standstills, in shapes that the emulated device cannot hold up."""

from dataclasses import replace

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.group_setup import with_lateness, with_meetings
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.gap import Gap
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import INIT, End, Ending, Group, GroupSetupCall, Probe, Rank, Setup
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Cause, Culprit, State
from fr_exporter.model.world import World


def rank(number, line=1, **fields):
    stack = (Frame("main", "train.py", line),)
    return Rank(number, 100.0, 60.0, stack=stack, sight=Sight.at(100.0, watched=True), **{"probe": Probe()} | fields)


def inside(number, call, members, entered=1):
    setup = Setup({call: entered}, GroupSetupCall(call, call, members))
    return rank(number, setup=setup, hidden_wait=HiddenWait.TORCH_DISTRIBUTED)


def verdict_on(*ranks):
    return judge(with_meetings(World(4, {own.rank: own for own in ranks}, {}, Coverage.OUT_OF_SCOPE)), Policy())


def blamed(verdict):
    return [(culprit.rank, culprit.cause.value, culprit.late_for) for culprit in verdict.culprits]


def test_a_rank_that_has_not_entered_destroy_process_group_is_late():
    peers = (inside(number, "destroy_process_group", range(4)) for number in (0, 1, 3))
    assert blamed(verdict_on(*peers, rank(2, setup=Setup({})))) == [(2, "absent", "destroy_process_group")]


def test_a_rank_that_waits_in_an_earlier_new_group_is_not_the_late_one():
    verdict = verdict_on(
        inside(0, "new_group", (0, 3), entered=2),
        rank(1, setup=Setup({"new_group": 0})),  # behind too, but a member of neither
        rank(2, setup=Setup({"new_group": 0})),
        inside(3, "new_group", (2, 3), entered=1),
    )
    assert (blamed(verdict), verdict.waiting) == ([(2, "absent", "new_group")], (0, 3))


def test_a_slow_creation_that_all_have_entered_is_a_standstill():
    verdict = verdict_on(*(inside(number, "new_group", range(4)) for number in range(4)))
    assert (verdict.state, verdict.standstill.ranks) == (State.STANDSTILL, (0, 1, 2, 3))


def test_a_rank_whose_probe_does_not_count_creations_is_at_most_a_suspect():
    verdict = verdict_on(*(inside(number, "new_group", range(4)) for number in (0, 1, 3)), rank(2, line=7))
    assert (verdict.culprits, verdict.suspects) == ((), (2,))


def test_ranks_whose_stacks_keep_changing_are_at_work():
    verdict = verdict_on(*(rank(number, line=number, still_since=59.0) for number in range(4)))
    assert (verdict.state, verdict.standstill) == (State.HEALTHY, None)


def test_a_probe_that_has_stood_down_hides_no_standstill_of_the_other_ranks():
    stood_down = rank(3, gaps=frozenset({Gap.STOOD_DOWN}), probe=Probe(recorder="unavailable"))
    assert verdict_on(rank(0), rank(1), rank(2), stood_down).standstill.ranks == (0, 1, 2)


def test_a_rank_that_died_is_a_suspect_while_the_rest_wait_where_nothing_is_recorded():
    killed = replace(rank(2, probe=Probe(end=End(Ending.VANISHED, 40, 41))), idle_seconds=0.0)
    verdict = verdict_on(*(rank(number, hidden_wait=HiddenWait.GPU) for number in (0, 1, 3)), killed)
    assert (verdict.state, verdict.suspects, verdict.waiting) == (State.STALLED, (2,), (0, 1, 3))


@pytest.mark.parametrize(("idle", "state"), [(1.0, State.HEALTHY), (60.0, State.NO_DATA)])
def test_a_sidecar_whose_ranks_do_not_advance_cannot_call_the_job_healthy(idle, state):
    """Not even if their stacks keep changing, as they do in a loop that never ends."""
    assert verdict_on(replace(rank(2, still_since=idle), idle_seconds=idle)).state is state


def test_the_one_rank_that_waits_while_the_others_are_stuck_is_no_suspect():
    verdict = verdict_on(rank(0), rank(1), rank(2, line=7, hidden_wait=HiddenWait.GPU), rank(3))
    assert (verdict.suspects, verdict.standstill.ranks) == ((), (0, 1, 3))


@pytest.mark.parametrize(
    ("starting", "sequence", "late_for"), [(False, 1, "new_group"), (True, 1, INIT), (False, 4, ""), (True, 4, "")]
)
def test_a_silent_rank_is_not_late_for_a_group_in_which_it_has_finished_a_collective(starting, sequence, late_for):
    """Its last heartbeat is from before it made the group."""
    group = Group("nccl:3", "", range(2), on_device=True)
    world = World(2, {1: rank(1, setup=Setup({}, starting=starting))}, {group.label: group}, Coverage.OUT_OF_SCOPE)
    culprit = Culprit(1, Cause.UNRESPONSIVE, "has stopped publishing", group.label, sequence)
    assert with_lateness(world, culprit).late_for == late_for
