"""In a large hang the hub fetches few ranks' detail, and still says what one exporter would."""

import os
import random
from dataclasses import replace

import pytest

from benchmarks.rules import CULPRIT, POD, one_rank
from fr_exporter.feeds.sidecars import folding
from fr_exporter.model.gpu import Gpu, Queue
from fr_exporter.model.rank import Rank
from fr_exporter.model.sight import Sight
from fr_exporter.model.verdict import Cause, State
from fr_exporter.report.roles import Roles
from fr_exporter.report.summary import summary
from fr_exporter.report.wait_graph import wait_graph
from tests.support.pods import TestHub, alone, deal, seen_at, simulated_live
from tests.support.simulation import simulate

EXAMPLES = int(os.environ.get("PROPERTY_EXAMPLES", "200"))
SIZE, NOW = 256, 2000.0


@pytest.fixture(autouse=True)
def few_sidecars_are_many(monkeypatch):
    monkeypatch.setattr(folding, "MOST_SIDECARS", 4)


def named(job):
    return {(culprit.rank, culprit.cause) for culprit in job.verdict.culprits}


def hub_of(change=lambda rank: rank):
    """Has seen the job run, and has not yet seen it hang."""
    shares = [range(first, first + POD) for first in range(0, SIZE, POD)]
    hub = TestHub(deal([one_rank(number, SIZE, False, NOW - 401) for number in range(SIZE)], SIZE, shares))
    assert hub.job(NOW - 401).verdict.state is State.HEALTHY
    for pod in hub.pods:
        pod.ranks, pod.queries = [change(one_rank(rank.rank, SIZE, True, NOW)) for rank in pod.ranks], []
    return hub


def later(hub, seconds, **how):
    for pod in hub.pods:
        pod.ranks = [seen_at(rank, NOW + seconds, **how) for rank in pod.ranks]
    return hub.job(NOW + seconds)


def fetched(hub):
    return sum(any("want=" in query for query in pod.queries) for pod in hub.pods)


def test_an_absent_rank_is_named_in_one_poll_from_a_few_sidecars():
    hub = hub_of()
    for job in hub.job(NOW), later(hub, 1):
        assert named(job) == {(CULPRIT, Cause.ABSENT)}
        assert not job.verdict.suspects
        assert job.verdict.due
        assert f"{SIZE - 1} ranks wait on it" in summary(job)
        assert {number for wait in job.verdict.waits for number in wait.awaited} == {CULPRIT}
    assert fetched(hub) == 3
    assert sum(len(node.ranks) for node in wait_graph(Roles(job)).nodes) == SIZE
    assert later(hub, 2, moving=True).verdict.state is State.HEALTHY


def test_a_hung_gpu_is_named_from_a_few_sidecars():
    def with_its_gpu(rank):
        behind = rank.rank == CULPRIT
        positions = dict(zip(rank.positions, one_rank(0, SIZE, True, NOW).positions.values(), strict=True))
        return replace(rank, positions=positions, gpu=Gpu(Queue.BEFORE if behind else Queue.INSIDE, 1.0))

    hub = hub_of(with_its_gpu)
    assert named(hub.job(NOW)) == {(CULPRIT, Cause.FROZEN)}
    assert fetched(hub) == 3


def test_the_culprit_stays_named_when_its_sidecar_goes():
    hub = hub_of()
    hub.job(NOW)
    hub.pods[CULPRIT // POD].down = "does not answer"
    assert named(later(hub, 10)) == named(later(hub, 11)) == {(CULPRIT, Cause.ABSENT)}


@pytest.mark.parametrize(("waited", "sidecars"), [(12.0, 3), (400.0, SIZE // POD)])
def test_a_declared_pause_is_no_stall_and_only_a_long_one_needs_all_the_detail(waited, sidecars):
    hub = hub_of(lambda r: replace(seen_at(r, NOW, pause="checkpoint" * (r.rank == CULPRIT)), idle_seconds=waited))
    assert [hub.job(NOW).verdict.state, later(hub, 1).verdict.state] == [State.HEALTHY] * 2
    assert fetched(hub) == sidecars


def test_a_pause_that_holds_nobody_up_does_not_hide_a_hang_among_the_folded_ranks():
    job = {"mesh": (1, 4, 2), "faults": ["mismatch"]}
    ranks, size, now = simulated_live(0, random.Random(0), **job)
    ranks[size] = seen_at(Rank(size, now, 60.0, sight=Sight.at(now)), now, pause="evaluation")
    hub = TestHub(deal(ranks, size + 1, [[number] for number in ranks]))
    assert hub.job(now).verdict.state is State.NO_DATA
    assert named(hub.job(now)) == {(number, Cause.MISMATCH) for number in simulate(0, complete=True, **job).faults}


def test_a_folded_hub_blames_nobody_else_and_never_calls_a_hang_healthy():
    while_folded = after_unfolding = 0
    for seed in range(EXAMPLES):
        ranks, size, now = simulated_live(seed, random.Random(seed))
        if len(ranks) <= folding.MOST_SIDECARS:
            continue
        whole, hub = alone(ranks.values(), size), TestHub(deal(ranks, size, [[number] for number in ranks]))
        first, second = hub.job(now), hub.job(now)
        for job in first, second:
            assert {rank for rank, _ in named(job)} <= {rank for rank, _ in named(whole)}, f"seed {seed}"
            assert job.verdict.state is not State.HEALTHY or whole.verdict.state is State.HEALTHY, f"seed {seed}"
        assert (second.verdict.state, bool(named(second))) == (whole.verdict.state, bool(named(whole))), f"seed {seed}"
        while_folded += bool(named(second)) and any(rank.folded for rank in second.world.ranks.values())
        after_unfolding += first.verdict.wants_detail and named(second) == named(whole)
    assert while_folded > EXAMPLES / 25
    assert after_unfolding
