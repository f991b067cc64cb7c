"""Ranks at ordinary work between collectives, second by second: evaluations, early calls, and jobs in two halves."""

import random
from dataclasses import replace

import pytest

from fr_exporter.analysis import Policy, WorldState, step
from fr_exporter.feeds.feed import world_of_probes
from fr_exporter.model.gpu import Gpu, Queue
from fr_exporter.model.observation import Observation
from fr_exporter.model.sight import Coverage
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Kind, State
from fr_exporter.recorder.live.rank import with_stack
from fr_exporter.recorder.live.sections import Stack
from tests.support.pods import seen_at
from tests.support.story import Story, blamed, world_of

T = 2_000_000_000.0
C10D = Frame("all_reduce", "/venv/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py", 1)


def ranks_of(story):
    world = world_of(story.dumps(waited=0))
    return [replace(r, groups=tuple(map(world.groups.get, r.positions))) for _, r in sorted(world.ranks.items())]


def at(rank, second, line, *names, function="main", inner=()):
    frames = (*inner, Frame(function, "/work/train.py", line))
    return with_stack(seen_at(rank, T + second), Stack(1, 1, frames, names, ()))


def verdicts(ranks_at, seconds):
    state, found = WorldState(), {}
    for second in seconds:
        ranks = ranks_at(second)
        seen = Observation("llama", "w", "probe", world_of_probes(ranks, len(ranks), Coverage.OUT_OF_SCOPE))
        state, (_, found[second]) = step(state, seen, Policy(), T + second)
    return found


@pytest.mark.parametrize("size", [2, 3, 16])
def test_an_evaluation_that_goes_round_a_few_lines_does_not_page(size):
    ranks, dice = ranks_of(Story(size, start=T).run()), random.Random(size)
    lines = [(1, ".item")] * 8 + [(2, "next"), (3, "model")]
    found = verdicts(lambda t: [at(rank, t, *dice.choice(lines)) for rank in ranks], range(1, 400)).values()
    assert {(verdict.state, verdict.due) for verdict in found} == {(State.HEALTHY, False), (State.STANDSTILL, False)}


def test_a_rank_that_leaves_a_long_standstill_has_the_whole_allowance():
    ranks = ranks_of(Story(3, start=T).run())
    found = verdicts(lambda t: [at(r, t, 2 if r.rank == 1 and t > 600 else 1) for r in ranks], range(590, 850))
    assert min(t for t, verdict in found.items() if verdict.suspects) == 610
    assert min(t for t, verdict in found.items() if verdict.due) == 840


def with_an_early_call(backend, *, peers_wait=True):
    """Rank 0 has started a broadcast that its peers will call after their next all-reduce."""
    story = Story(3, start=T, backend=backend, side=[[0, 1, 2]]).run()
    story.call("broadcast", "side", by=[0], finished=False)
    if peers_wait:
        story.call(by=[1, 2], finished=False)
    return ranks_of(story)


def acted_on(backend, first_at):
    first, *peers = with_an_early_call(backend)
    found = verdicts(lambda t: [first_at(first, t), *(at(r, t, 9, inner=[C10D]) for r in peers)], range(1, 60))
    return min((t for t, verdict in found.items() if verdict.act), default=None), blamed(found[59])


@pytest.mark.parametrize(
    ("backend", "name", "expected"),
    [
        ("gloo", ".wait", (11, {0: "deadlock"})),
        ("gloo", ".flock", (None, {})),
        ("gloo", ".get", (None, {})),
        ("gloo", "evaluate", (None, {0: "absent"})),
        ("nccl", ".item", (11, {0: "deadlock"})),
        ("nccl", ".flock", (None, {0: "deadlock"})),
    ],
)
def test_only_a_wait_for_its_own_call_proves_that_a_rank_cannot_go_on(backend, name, expected):
    assert acted_on(backend, lambda rank, t: at(rank, t, 5, name)) == expected


def test_a_gpu_that_keeps_getting_through_long_kernels_is_not_blocked():
    def evaluating(rank, second):
        return replace(at(rank, second, 5, ".item"), gpu=Gpu(Queue.INSIDE, since=second - second % 4))

    assert acted_on("nccl", evaluating)[0] is None


def test_an_early_call_does_not_make_culprits_of_peers_that_do_the_same_work():
    ranks = with_an_early_call("gloo", peers_wait=False)
    (verdict,) = verdicts(lambda t: [at(rank, t, 5, "tokenize") for rank in ranks], [300]).values()
    assert (verdict.culprits, verdict.suspects, verdict.due) == ((), (1, 2), False)


def test_the_allowance_for_an_early_call_counts_from_when_its_rank_begins_to_wait_for_it():
    ranks = with_an_early_call("gloo", peers_wait=False)

    def ranks_at(second):
        return [at(r, second, 6, ".wait") if r.rank == 0 and second > 200 else at(r, second, 5, "f") for r in ranks]

    found = verdicts(ranks_at, range(190, 460, 10))
    assert blamed(found[210]) == {1: "absent", 2: "absent"}
    assert min(t for t, verdict in found.items() if verdict.due or verdict.act) == 440


def test_a_scripts_own_function_that_saves_a_checkpoint_is_spared():
    story = Story(3, start=T).run()
    story.call(by=[1, 2], finished=False)
    ranks = ranks_of(story)
    found = verdicts(
        lambda t: [at(ranks[0], t, 5, ".dump", function="save_checkpoint"), *(at(r, t, 9) for r in ranks[1:])], [500]
    )
    assert (found[500].culprits[0].kind, found[500].act) == (Kind.CHECKPOINT, False)


@pytest.mark.parametrize(("stopped", "state"), [((0, 1), State.STANDSTILL), ((4,), State.HEALTHY)])
def test_a_group_that_stands_still_while_another_goes_on_is_not_healthy_but_a_spare_rank_is(stopped, state):
    ranks = ranks_of(Story(5, start=T, half=[[0, 1], [2, 3]]).run())

    def ranks_at(second):
        return [at(r, second, 5, ".read") if r.rank in stopped else seen_at(r, T + second, moving=True) for r in ranks]

    found = verdicts(ranks_at, [20, 40, 1900])
    assert [verdict.state for verdict in found.values()] == [State.HEALTHY, state, state]
    assert [verdict.due for verdict in found.values()] == [False, False, state is State.STANDSTILL]


def test_a_rank_that_awaits_its_own_thread_pages_as_a_hang_but_is_not_ended_since_it_may_be_saving():
    story = Story(3, start=T).run()
    story.call(by=[1, 2], finished=False)
    ranks = ranks_of(story)
    library = "/usr/lib/python3.12"
    future = (
        Frame("wait", f"{library}/threading.py", 1, True),
        Frame("result", f"{library}/concurrent/futures/_base.py", 1, True),
    )
    found = verdicts(
        lambda t: [at(ranks[0], t, 5, inner=future), *(at(r, t, 9, inner=[C10D]) for r in ranks[1:])], [20, 300, 1900]
    )
    assert [(blamed(v), v.due, v.act) for v in found.values()] == [
        ({0: "absent"}, due, act) for due, act in [(False, False), (True, False), (True, True)]
    ]
