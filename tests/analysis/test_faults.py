"""Each cause, and each reason for doubt, in NCCL's shapes."""

import pytest

from fr_exporter.model.verdict import State
from tests.support.story import Story, blamed, verdict_on

MESH = {"tp": [[0, 1], [2, 3]], "dp": [[0, 2], [1, 3]]}


def rank_2_never_arrives(**options):
    story = Story(4, **MESH, **options).run()
    story.call(group="tp", by=[0, 1])
    story.call(group="tp", by=[3], finished=False)
    story.call(group="dp", by=[0, 1], finished=False)
    return story


@pytest.mark.parametrize("options", [{}, {"only_active": True}, {"ring": 2}], ids=str)
def test_only_the_rank_that_waits_in_nothing_is_absent(options):
    verdict = rank_2_never_arrives().verdict(**options)
    assert (blamed(verdict), verdict.suspects, verdict.waiting) == ({2: "absent"}, (), (0, 1, 3))
    assert verdict.lag_seconds.keys() == {2, 3}
    assert verdict.lag_seconds[2] == pytest.approx(60, abs=0.1)


def test_a_member_that_has_called_nothing_is_at_zero():
    story = Story(4, **MESH)
    story.call()
    story.call(group="tp", by=[3], finished=False)
    assert blamed(story.verdict()) == {2: "absent"}


def test_a_missing_dump_is_a_suspect_and_its_victims_stay_victims():
    verdict = rank_2_never_arrives().verdict(without=[2])
    assert (verdict.state, blamed(verdict), verdict.suspects, verdict.waiting) == (State.STALLED, {}, (2,), (0, 1, 3))


def test_a_dump_from_just_before_the_hang_blames_only_where_it_is_the_sole_explanation():
    story = Story(4).run()
    early = story.dumps(waited=0)[2]
    story.call(by=[0, 1, 3], finished=False)
    assert blamed(verdict_on(story.dumps() | {2: early})) == {2: "absent"}

    story = Story(4, **MESH).run()
    early = story.dumps(waited=0)[2]
    story.call(group="tp", by=[0, 1])
    story.call(group="tp", by=[2], finished=False)  # after its dump, rank 2 waits for rank 3
    story.call(group="dp", by=[0, 1], finished=False)
    verdict = verdict_on(story.dumps() | {2: early})
    assert (blamed(verdict), verdict.suspects) == ({3: "absent"}, (2,))


def test_a_rank_that_has_not_finished_what_its_peers_have_is_frozen():
    story = Story(4).run()
    story.call(finished=[0, 1, 3])
    story.call(finished=False)
    assert blamed(story.verdict()) == blamed(story.verdict(only_active=True)) == {2: "frozen"}


def test_with_timing_a_rank_that_has_not_started_is_frozen():
    story = Story(4, timing=True).run()
    for rank, entry in story.call(finished=False).items():
        if rank != 2:
            story[rank].start(entry)
    assert blamed(story.verdict()) == {2: "frozen"}


def test_a_rank_inside_a_receive_that_has_left_the_ring_is_not_frozen():
    story = Story(4, timing=True, tp=[[0, 1, 2]], pp=[[2, 3]]).run()
    story.transfer(2, ("recv", 3), group="pp", finished=False)
    story[2].start(story[2].entries[-1])
    for rank, entry in story.call(group="tp", finished=False).items():
        if rank != 2:
            story[rank].start(entry)
    story.transfer(2, ("send", 3), group="pp", finished=False)
    story[2].status[story[2].ids["pp"]]["last_completed_collective"] = 0
    assert 2 not in blamed(story.verdict(ring=2, only_active=True))


@pytest.mark.parametrize("retired", [True, False])
def test_an_op_that_an_abort_marks_completed_freezes_nobody(retired):
    story = Story(4).run()
    entries = story.call(finished=False)
    story[0].finish(entries[0], story.now + 700, retired=retired)
    verdict = story.verdict(waited=800)
    assert (verdict.state, blamed(verdict), verdict.waiting) == (State.STALLED, {}, (0, 1, 2, 3))


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("odd", [{"op": "broadcast"}, {"sizes": [[9]]}, {"dtype": "Int"}], ids=str)
def test_the_minority_of_a_mismatch_is_blamed(odd, finished):
    story = Story(4).run()
    story.call(by=[0, 1, 3], finished=finished)
    story.call(by=[2], finished=finished, **odd)
    verdict = story.verdict()
    assert blamed(verdict) == {2: "mismatch"}
    assert [(m.sequence, m.blocking) for m in verdict.mismatches] == [(4, not finished)]


def test_a_majority_is_of_the_members_not_of_those_in_sight():
    story = Story(6).run()
    story.call(by=[0, 1], finished=False)
    story.call("broadcast", by=[2], finished=False)
    verdict = story.verdict(without=[3, 4, 5])
    assert (verdict.state, blamed(verdict), verdict.suspects) == (State.DESYNC, {}, (0, 1, 2, 3, 4, 5))


@pytest.mark.parametrize("cpu_runs_ahead", [False, True])
def test_the_rank_that_left_the_order_is_blamed_not_the_partner_that_waits_alone(cpu_runs_ahead):
    story = Story(4, tp=MESH["tp"]).run()
    story.call(group="tp", by=[0, 1])
    story.call(by=[0, 1, 2], finished=False)
    story.call(group="tp", by=[3], finished=False)
    if cpu_runs_ahead:
        story.call(group="tp", by=[2], finished=False)
        story.call(by=[3], finished=False)
    assert blamed(story.verdict()) == {2: "deadlock"}


def test_a_cycle_with_no_majority_gives_suspects():
    story = Story(2, a=[[0, 1]], b=[[0, 1]]).run()
    story.call(group="a", by=[0], finished=False)
    story.call(group="b", by=[1], finished=False)
    verdict = story.verdict()
    assert (verdict.state, blamed(verdict), verdict.suspects) == (State.DESYNC, {}, (0, 1))


@pytest.mark.parametrize("only_active", [False, True])
@pytest.mark.parametrize("batched", [False, True])
def test_only_the_surplus_of_sends_and_receives_is_a_wait(batched, only_active):
    story = Story(6, pp=[[1, 3, 5], [0, 2, 4]]).run()
    for _ in range(12):
        story.transfer(3, ("send", 5), group="pp", batched=batched)
        story.transfer(5, ("recv", 3), group="pp", batched=batched)
    story.transfer(3, ("recv", 5), group="pp", finished=False, batched=batched)
    story.transfer(1, ("send", 3), group="pp", finished=False, batched=batched)
    story.transfer(3, ("recv", 1), group="pp", finished=False, batched=batched)
    verdict = story.verdict(only_active=only_active)
    assert (blamed(verdict), verdict.waiting) == ({5: "absent"}, (1, 3))
    assert [(wait.waiters, wait.awaited) for wait in verdict.waits] == [((3,), (5,))]


@pytest.mark.parametrize("options", [{}, {"ring": 4}, {"only_active": True}], ids=str)
def test_a_rank_whose_small_send_has_finished_is_not_blamed_for_a_queued_receive(options):
    story = Story(4, tp=[[1, 3], [0, 2]]).run()
    story.transfer(0, ("send", 1))
    story.call(group="tp", by=[1], finished=False)
    story.transfer(1, ("recv", 0), finished=False)
    assert blamed(story.verdict(**options)) == {3: "absent"}


def test_one_counter_does_not_make_the_waiting_majority_frozen():
    story = Story(4).run()
    story.call("broadcast", by=[0])
    story.call(by=[1, 2, 3], finished=False)
    verdict = story.verdict(only_active=True)
    assert (blamed(verdict), verdict.suspects, verdict.waiting) == ({}, (0,), (1, 2, 3))
    assert blamed(story.verdict()) == {0: "mismatch"}


def test_an_abort_within_a_late_callers_own_timeout_freezes_nobody():
    story = Story(2).run()
    story.call(by=[1], finished=False)
    story.now += 100
    story[0].finish(story.call(by=[0], finished=False)[0], story.now + 560)
    assert blamed(story.verdict(waited=600)) == {}


def test_a_world_whose_dumps_are_mostly_set_aside_or_have_no_entries_is_not_healthy():
    verdict = verdict_on(Story(4, start=1_700_000_000).run().dumps() | {2: Story(4).run().dumps()[2]})
    assert (verdict.state, verdict.suspects) == (State.NO_DATA, (0, 1, 3))
    assert rank_2_never_arrives().verdict(entries=False).state is State.NO_DATA


def test_a_culprit_whose_clock_is_ahead_does_not_set_the_others_aside():
    dumps = rank_2_never_arrives().dumps()
    for entry in dumps[2][0]["entries"]:
        entry["time_created_ns"] += 30 * 10**9
    assert blamed(verdict_on(dumps)) == {2: "absent"}


def test_a_count_of_sends_is_never_taken_for_a_collective_position():
    story = Story(3).run()
    for _ in range(20):
        story.transfer(0, ("send", 2))
        story.transfer(2, ("recv", 0))
    story.call(by=[0, 1], finished=False)
    assert blamed(story.verdict(only_active=True)) == {2: "absent"}  # its counters say 20, where the group is at 4


def test_a_rank_with_no_entries_and_hashed_group_names_is_still_found():
    story = rank_2_never_arrives()
    for recorder in story.recorders:
        for entry in recorder.entries:
            entry["process_group"] = (f"{entry['process_group'][0]}f3a9", entry["process_group"][1])
        recorder.groups = {d: (f"{name}f3a9", members) for d, (name, members) in recorder.groups.items()}
    assert blamed(story.verdict(only_active=True)) == {2: "absent"}


def test_a_background_checkpoint_does_not_excuse_a_stuck_training_thread():
    story = Story(4, checkpoint=[range(4)])
    for _ in range(5):
        story.call()
    story[2].thread = "7"
    story.call("gather", "checkpoint", by=[2], finished=False)
    story.call(by=[0, 1, 3], finished=False)
    assert blamed(story.verdict()) == {2: "absent"}


@pytest.mark.parametrize("retired", [True, False])
def test_a_gloo_timeout_shorter_than_stall_after_whether_or_not_the_op_is_retired_yet(retired):
    story = Story(4, backend="gloo", timeout=5).run()
    story.call(by=[0, 1, 3], finished=retired)
    verdict = story.verdict(waited=5.01, without=[2])
    assert (verdict.state, verdict.suspects, verdict.waiting) == (State.STALLED, (2,), (0, 1, 3))


def test_error_handling_after_a_timeout_is_no_mismatch():
    story = Story(8, backend="gloo", timeout=30, tp=[[0, 1], [2, 3], [4, 5], [6, 7]]).run()
    story.call(group="tp", by=[0, 1, 3, 4, 5, 6, 7])  # rank 3's times out
    story.call(by=[0, 1, 4, 5, 6, 7], finished=False)
    story.now += 30
    story.call("barrier", by=[3], finished=False)
    assert 3 not in blamed(story.verdict())
