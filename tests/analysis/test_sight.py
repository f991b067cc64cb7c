"""Ranks seen at different moments, as pods supply them."""

from dataclasses import replace

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.rank import End, Ending
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.verdict import Reason, State
from tests.support.pods import seen_at
from tests.support.story import Story, blamed, world_of


def verdict_at(story, waited, changes):
    """`changes` gives, by rank, a function of the rank as it is seen after `waited` seconds."""
    world = world_of(story.dumps(waited=waited))
    ranks = {n: changes.get(n, lambda rank: rank)(seen_at(r, r.seen_at)) for n, r in world.ranks.items()}
    return judge(replace(world, ranks=ranks, coverage=Coverage.UNREACHABLE), Policy())


def seen_earlier(seconds, idle):
    def change(rank):
        at = rank.seen_at - seconds
        return replace(rank, seen_at=at, idle_seconds=idle, sight=Sight.at(at, watched=True))

    return change


def ended(how):
    return lambda rank: replace(rank, probe=replace(rank.probe, end=End(how, *[rank.seen_at - 30] * 2)), idle_seconds=0)


def without_rank_2():
    story = Story(4).run()
    story.call(by=[0, 1, 3], finished=False)
    return story


@pytest.mark.parametrize(("ago", "culprits", "suspects"), [(60, {}, (2,)), (3, {2: "absent"}, ())])
def test_a_still_rank_is_absent_only_if_it_was_seen_after_its_peers_stopped(ago, culprits, suspects):
    verdict = verdict_at(without_rank_2(), 30, {2: seen_earlier(ago, idle=15)})
    assert (blamed(verdict), verdict.suspects) == (culprits, suspects)


@pytest.mark.parametrize(
    ("waited", "ago", "state", "codes"),
    [
        (25, 25, State.STALLED, {Reason.SEEN_TOO_EARLY: (2,)}),
        (25, 1, State.HEALTHY, {}),
        (35, 1, State.STALLED, {Reason.LOOPING: (2,)}),
    ],
)
def test_a_rank_that_runs_excuses_a_wait_only_while_it_is_seen_and_not_for_long(waited, ago, state, codes):
    verdict = verdict_at(without_rank_2(), waited, {2: seen_earlier(ago, idle=0)})
    assert (verdict.state, {doubt.code: doubt.ranks for doubt in verdict.doubts}) == (state, codes)


@pytest.mark.parametrize(("error", "culprits"), [(0, {2: "frozen"}), (20, {})])
def test_a_rank_is_frozen_only_if_its_peers_finished_before_it_can_have_been_seen(error, culprits):
    story = Story(4).run()
    story.call(finished=[0, 1, 3])

    def blurred(rank):
        return replace(rank, sight=Sight(rank.seen_at - error, rank.seen_at + error, True))

    assert blamed(verdict_at(story, 15, {2: blurred})) == culprits


@pytest.mark.parametrize(
    ("status", "culprits", "words"),
    [
        (0, {0: "mismatch"}, "3 of its peers left the job without calling"),
        (1, dict.fromkeys([1, 2, 3], "absent"), "left the job with status 1 without calling"),
        (None, dict.fromkeys([1, 2, 3], "absent"), "left the job without calling"),
    ],
)
def test_ranks_that_have_left_outvote_the_one_that_waits_only_if_they_ended_well(status, culprits, words):
    def left(rank):
        rank = ended(Ending.CLEAN)(rank)
        return replace(rank, probe=replace(rank.probe, end=rank.end._replace(status=status)))

    story = Story(4).run()
    story.call("barrier", by=[0], finished=False)
    verdict = verdict_at(story, 30, dict.fromkeys([1, 2, 3], left))
    assert (blamed(verdict), verdict.suspects) == (culprits, ())
    assert words in verdict.culprits[0].evidence


def test_one_rank_that_leaves_while_the_others_wait_is_absent():
    assert blamed(verdict_at(without_rank_2(), 30, {2: ended(Ending.CLEAN)})) == {2: "absent"}


def test_of_two_dead_ranks_both_are_weighed_though_only_the_second_is_waited_for():
    story = Story(4, tp=[[0, 1], [2, 3]]).run()
    story.call(group="tp", by=[2], finished=False)
    verdict = verdict_at(story, 30, dict.fromkeys([0, 3], ended(Ending.VANISHED)))
    assert (verdict.state, verdict.suspects, verdict.waiting) == (State.STALLED, (0, 3), (2,))


def test_the_one_gpu_that_finishes_what_the_rest_spin_in_is_a_suspect_and_they_are_not_frozen():
    story = Story(4).run()
    story.call(finished=[3])
    story.call(finished=False)
    verdict = story.verdict()
    assert (verdict.culprits, verdict.suspects, verdict.waiting) == ((), (3,), (0, 1, 2))
