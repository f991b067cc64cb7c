"""Healthy things that look like faults."""

from dataclasses import replace

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.rank import Probe
from fr_exporter.model.verdict import State
from tests.support.story import Story, blamed, verdict_on, watched, world_of


def assert_unproven(verdict):
    """Dumps that are dated long after their calls show no hang, and no progress either."""
    assert (verdict.state, verdict.culprits, verdict.suspects, verdict.waiting) == (State.NO_DATA, (), (), ())


def assert_healthy(verdict):
    assert (verdict.state, blamed(verdict), verdict.suspects, verdict.waiting) == (State.HEALTHY, {}, (), ())


def test_an_op_that_has_not_waited_long_by_the_files_time():
    story = Story(4).run()
    story.call(by=[0, 1, 3], finished=False)
    assert_healthy(story.verdict(waited=9))
    assert blamed(story.verdict(waited=11)) == {2: "absent"}


@pytest.mark.parametrize("unfinished", [False, True])
def test_a_rank_whose_peers_have_gone_well_past_it_even_if_copying_reset_the_times(unfinished):
    story = Story(4).run()
    entries = story.call(finished=[0, 1, 3] if unfinished else True)
    older = story.dumps()[2][0]
    story[2].finish(entries[2], story.now)
    assert_unproven(verdict_on(story.run().dumps(waited=9999) | {2: (older, story.now + 9999)}))


def test_an_old_unfinished_entry_while_the_group_completes_others():
    story = Story(2)
    queued = [story.call(finished=False) for _ in range(5)]
    story.now += 117
    for rank, entry in queued[0].items():
        story[rank].finish(entry, story.now)
    assert_healthy(story.verdict(waited=1))


def test_a_peer_that_finishes_just_after_the_waiters_dump():
    story = Story(2).run()
    entries = story.call(finished=False)
    waiting = story.dumps(waited=30)[0]
    story[1].finish(entries[1], story.now + 31)
    assert blamed(verdict_on(story.dumps(waited=32) | {0: waiting})) == {}


def test_counters_that_trail_the_entries():
    story = Story(4).run()
    for rank, entry in story.call(finished=[0]).items():
        story[rank].finish(entry, story.now, retired=rank == 0)
    assert_healthy(story.verdict())
    assert_healthy(story.verdict(only_active=True))


def test_all_ranks_pausing_or_one_finishing_early():
    story = Story(4, tp=[[0, 1], [2, 3]]).run()
    story.call(group="tp", by=[0, 1])
    assert_healthy(story.verdict(waited=60))
    assert_unproven(story.verdict(waited=3600))


def test_a_background_checkpoint_that_waits_while_training_advances():
    story = Story(4, checkpoint=[range(4)])
    story.call()
    story[0].thread = "7"
    story.call("gather", "checkpoint", by=[0], finished=False)
    story[0].thread = "1"
    story.now += 60
    story.call()
    assert_healthy(story.verdict(waited=0))


@pytest.mark.parametrize("op", ["all_to_all", "gather", "scatter", "all_gather", "reduce_scatter", "some_new_op"])
def test_sizes_that_differ_by_rank(op):
    story = Story(4).run()
    for rank in range(4):
        story.call(op, by=[rank], sizes=[[8 if rank else 3]])
    assert_healthy(story.verdict())


def test_shapes_that_differ_where_element_counts_agree():
    story = Story(4).run()
    story.call(by=[0, 1, 3], sizes=[[8]])
    story.call(by=[2], sizes=[[2, 4]])
    assert_healthy(story.verdict())


def test_the_root_of_a_broadcast_finishing_first_freezes_nobody():
    story = Story(4).run()
    story.call("broadcast", by=[0, 1, 3], finished=[0])
    assert blamed(story.verdict()) == {2: "absent"}


def test_rings_that_wrap_at_different_points():
    story = Story(4, tp=[[0, 1], [2, 3]]).run(steps=9)
    assert_healthy(verdict_on({rank: story.dumps(ring=1 + 5 * rank)[rank] for rank in range(4)}))


@pytest.mark.parametrize("only_active", [False, True])
def test_members_of_batches_that_stay_scheduled_for_ever(only_active):
    story = Story(2, pp=[[0, 1]]).run()
    for _ in range(3):
        story.transfer(0, ("send", 1), ("recv", 1), group="pp", batched=True)
        story.transfer(1, ("recv", 0), ("send", 0), group="pp", batched=True)
        for recorder in story.recorders:
            ops = ["_broadcast_oop"] * (2 + recorder.rank)
            recorder.finish(recorder.coalesced("default_pg", ops, story.now), story.now)
    assert_healthy(story.verdict(only_active=only_active))
    assert world_of(story.dumps()).ranks[0].positions["nccl:0"][:2] == (6, 6)


@pytest.mark.parametrize("times_kept", [True, False])
def test_a_file_left_from_an_earlier_attempt(times_kept):
    earlier = Story(4, start=1_700_000_000)
    earlier.call("broadcast")
    story = Story(4).run()
    story.call(by=[0, 1, 3], finished=False)
    left_over = earlier.dumps()[2] if times_kept else (earlier.dumps()[2][0], story.now + 60)
    verdict = verdict_on(story.dumps() | {2: left_over})
    assert (blamed(verdict), verdict.suspects) == ({}, (2,))


def test_members_that_name_one_group_differently_after_split_group():
    story = Story(4, split=[[0, 1], [2, 3]])
    for recorder in story.recorders:
        recorder.groups["split"] = (f"ab{recorder.rank}f", recorder.groups["split"][1])
    story.run().call(group="split", by=[3], finished=False)
    assert blamed(story.verdict()) == {2: "absent"}


def test_members_that_exclude_themselves_are_never_compared():
    story = Story(4, split=[[0, 1], [2, 3]])
    for recorder in story.recorders:
        recorder.groups["split"] = ("9", [0, 1])
    story.run().call("broadcast", "split", by=[2, 3])
    story.call(group="split", by=[3], finished=False)
    verdict = story.verdict()
    assert (verdict.state, blamed(verdict), verdict.waiting) == (State.STALLED, {}, (3,))


@pytest.mark.parametrize("leaves_entries", [True, False])
@pytest.mark.parametrize("eager_afterwards", [True, False])
def test_collectives_captured_in_a_cuda_graph(leaves_entries, eager_afterwards):
    story = Story(2).run()
    for recorder in story.recorders:
        counters = dict(recorder.status[0])
        for _ in range(3):
            recorder.collective("default_pg", "all_reduce", story.now)
            if not leaves_entries:
                recorder.entries.pop()
        recorder.status[0] = counters
    if eager_afterwards:
        story.run()
    assert_healthy(story.verdict())
    assert world_of(story.dumps()).ranks[0].partial == (leaves_entries or eager_afterwards)


def test_blocking_wait_where_nothing_retires_and_every_entry_is_discovered_late():
    story = Story(2)
    for rank, entry in story.call(finished=False).items():
        story[rank].finish(entry, story.now + 5000, retired=False)
        story[rank].status[0] = dict.fromkeys(story[rank].status[0], -1)
    assert_unproven(story.verdict(waited=5000))


@pytest.mark.parametrize(("pause", "state"), [("checkpoint", State.HEALTHY), ("", State.STALLED)])
def test_a_rank_just_back_from_its_pause_has_called_and_the_end_of_the_wait_is_not_yet_noticed(pause, state):
    story = Story(3).run()
    story.call(finished=False)
    world = watched(world_of(story.dumps()))
    back = replace(world.ranks[1], idle_seconds=0.0, probe=Probe(pause=pause))
    assert judge(replace(world, ranks={**world.ranks, 1: back}), Policy()).state is state
