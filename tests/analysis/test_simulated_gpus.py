"""Simulated jobs as their probes would show them, marks included."""

import os
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.rank import Probe, Usage
from fr_exporter.model.sight import Coverage
from fr_exporter.model.verdict import Reason, State
from fr_exporter.recorder.live.gpu import GpuReading, with_gpu
from fr_exporter.report.headline import advice
from fr_exporter.report.summary import summary
from tests.support.pods import TestHub, deal, seen_at
from tests.support.simulation import FAULTS, simulate
from tests.support.story import Story, blamed, world_of

SEEDS = int(os.environ.get("PROPERTY_EXAMPLES", "200"))
NO_REPLAYS = SimpleNamespace(replays={})


def probed(seed, **choices):
    job = simulate(seed, complete=True, only_active=False, **choices)
    world = world_of(job.dumps)
    now = max(rank.seen_at for rank in world.ranks.values())
    ranks = {}
    for number, rank in world.ranks.items():
        unreached_at, stream = job.marks[number]
        reading = GpuReading(1, 1, 0.0, "on", 0.0, unreached_at, False, stream)
        groups = tuple(g for g in world.groups.values() if g.label in rank.positions or number in (g.members or ()))
        ranks[number] = with_gpu(replace(seen_at(rank, now), groups=groups), NO_REPLAYS, reading, exact=True)
    return job, replace(world, ranks=ranks), now


def silenced(rank):
    """Its last heartbeat is from before its unfinished calls."""
    positions = {g: p._replace(enqueued=p.completed or 0, pending=None) for g, p in rank.positions.items()}
    probe, last = replace(rank.probe, silent_seconds=rank.idle_seconds), rank.seen_at - rank.idle_seconds
    stale = {"positions": positions, "transfers": (), "busy": False, "gpu": None, "trace": None}
    return replace(rank, seen_at=last, idle_seconds=0.0, probe=probe, **stale)


def one_pod(world, dice):
    own = sorted(dice.sample(sorted(world.ranks), dice.randint(1, len(world.ranks))))
    return replace(world, ranks={number: world.ranks[number] for number in own}, coverage=Coverage.OUT_OF_SCOPE)


@pytest.mark.parametrize("unseen", [False, True])
def test_no_rank_is_blamed_whose_gpu_only_waits(unseen):
    mixes = [[], ["hung"], ["hung"], ["hung", "hung"], *(["hung", fault] for fault in FAULTS), ["absent"]]
    for seed in range(SEEDS):
        job, world, _ = probed(seed, faults=mixes[seed % len(mixes)], unseen=unseen)
        verdict, sidecars = judge(world, Policy()), judge(one_pod(world, random.Random(seed)), Policy())
        assert blamed(sidecars).keys() <= job.faults.keys(), (seed, job.faults, sidecars.culprits)
        assert State.HEALTHY not in (verdict.state, sidecars.state), seed  # no rank advances in any of these
        assert blamed(verdict).keys() <= job.faults.keys(), (seed, job.faults, verdict.culprits)
        assert job.faults or (verdict.state, verdict.suspects) == (State.STANDSTILL, ()), seed


@pytest.mark.parametrize(("fault", "pause"), [("hung", ""), ("absent", ""), ("absent", "checkpoint")])
def test_a_rank_that_keeps_the_gil_while_its_gpu_waits_is_not_blamed(fault, pause):
    for seed in range(SEEDS // 5):
        dice, (job, world, _) = random.Random(seed), probed(seed, mesh=(2, 3, 2), faults=[fault], ring=None)
        waiters = dice.sample(judge(world, Policy()).waiting, dice.randint(1, 3))
        paused = {number: replace(world.ranks[number], probe=Probe(pause=pause)) for number in job.faults}
        world = replace(world, ranks=world.ranks | paused | {n: silenced(world.ranks[n]) for n in waiters})
        for seen in (world, one_pod(world, dice)):
            assert blamed(judge(seen, Policy())).keys() <= job.faults.keys(), seed


def test_a_silent_rank_is_named_where_nothing_else_explains_the_wait():
    job, world, _ = probed(1, mesh=(2, 3, 2), faults=["absent"], ring=None)
    world = replace(world, ranks=world.ranks | {number: silenced(world.ranks[number]) for number in job.faults})
    assert blamed(judge(world, Policy())) == dict.fromkeys(job.faults, "unresponsive")


@pytest.mark.parametrize(("state", "named"), [("sleeping", False), ("stopped", True)])
def test_a_rank_that_falls_silent_in_a_sample_is_named_only_if_it_is_stopped(state, named):
    job, world, _ = probed(1, mesh=(2, 3, 2), faults=["absent"], ring=None)
    rank = silenced(world.ranks[min(job.faults)])
    rank = replace(rank, probe=replace(rank.probe, busy=True, usage=Usage(0.0, 0, state)))
    verdict = judge(replace(world, ranks=world.ranks | {rank.rank: rank}), Policy())
    assert blamed(verdict) == ({rank.rank: "unresponsive"} if named else {})


def test_of_two_silent_ranks_the_first_to_fall_silent_is_not_blamed_for_that():
    job, world, _ = probed(1, mesh=(1, 4, 2), faults=["hung"], ring=None)
    hung, waiter = world.ranks[min(job.faults)], world.ranks[judge(world, Policy()).waiting[0]]
    later = replace(hung, gpu=None, idle_seconds=0.0, probe=Probe(silent_seconds=9.5))
    assert not judge(
        replace(world, ranks=world.ranks | {hung.rank: later, waiter.rank: silenced(waiter)}), Policy()
    ).culprits


def test_a_hung_gpu_that_has_a_pod_to_itself_is_a_suspect_there():
    job, world, _ = probed(1, mesh=(1, 4, 2), faults=["hung"], ring=None)
    pod = replace(world, ranks={number: world.ranks[number] for number in job.faults}, coverage=Coverage.OUT_OF_SCOPE)
    assert judge(pod, Policy()).suspects == tuple(job.faults)


def test_one_hung_gpu_is_named_by_one_exporter_and_by_a_hub():
    for seed in range(SEEDS // 5):
        job, world, now = probed(seed, mesh=(2, 3, 2), faults=["hung"], ring=None)
        expected = dict.fromkeys(job.faults, "frozen")
        assert blamed(judge(world, Policy())) == expected, seed
        pods = deal(world.ranks, world.size, [range(0, 12, 2), range(1, 12, 2)])
        pods[0].ahead = 300
        assert blamed(TestHub(pods).job(now).verdict) == expected, seed


def test_behind_an_unseen_communicator_the_hung_gpu_is_at_least_a_suspect():
    suspected = 0
    for seed in range(SEEDS // 5):
        job, world, _ = probed(seed, mesh=(2, 3, 2), faults=["hung"], ring=None, unseen=True)
        verdict = judge(world, Policy())
        assert job.faults.keys() <= {*blamed(verdict), *verdict.suspects}, seed
        suspected += not verdict.culprits
    assert suspected


@pytest.mark.parametrize("change", ["one rank is out of sight", "a peer's GPU has only just arrived"])
def test_a_hung_gpu_is_only_a_suspect_while_it_may_be_waiting_or_about_to_arrive(change):
    job, world, _ = probed(1, mesh=(1, 4, 2), faults=["hung"], ring=None)
    peer = next(rank for number, rank in world.ranks.items() if number not in job.faults)
    ranks = {number: rank for number, rank in world.ranks.items() if rank is not peer}
    if "arrived" in change:
        ranks[peer.rank] = replace(peer, gpu=peer.gpu._replace(since=peer.idle_seconds - 1))
    verdict = judge(replace(world, ranks=ranks), Policy())
    assert not verdict.culprits
    assert job.faults.keys() <= set(verdict.suspects)


def without_marks(world, numbers):
    return replace(world, ranks=world.ranks | {n: replace(world.ranks[n], gpu=None) for n in numbers})


def test_without_marks_a_hung_gpu_is_among_the_few_suspects_and_nobody_is_blamed():
    narrowed = 0
    for seed in range(SEEDS // 5):
        job, world, _ = probed(seed, mesh=(2, 3, 2), faults=["hung"], ring=None)
        verdict = judge(without_marks(world, world.ranks), Policy())
        assert blamed(verdict).keys() <= job.faults.keys(), seed
        for doubt in (doubt for doubt in verdict.doubts if doubt.code is Reason.AWAITED_GROUP):
            assert job.faults.keys() <= set(doubt.ranks), seed
            assert len(doubt.ranks) <= 3, seed
            narrowed += 1
            assert judge(without_marks(world, job.faults), Policy()).suspects == tuple(job.faults), seed
    assert narrowed > SEEDS // 20


@pytest.mark.parametrize(("stuck", "suspects"), [([4, 5, 6, 7], (4, 5, 6, 7)), (range(8), ())], ids=["one", "both"])
def test_a_hub_names_the_one_group_and_node_that_all_others_wait_for(stuck, suspects):
    nodes = [range(4), range(4, 8)]
    story = Story(8, tp=nodes, dp=[[n, n + 4] for n in range(4)]).run()
    story.call(group="tp", finished=set(range(8)).difference(stuck))
    story.call(group="dp", finished=False)
    ranks = [seen_at(rank, story.now + 30) for rank in world_of(story.dumps(waited=0)).ranks.values()]
    job = TestHub(deal(ranks, 8, nodes)).job(story.now + 30)
    assert (job.verdict.state, job.verdict.culprits, job.verdict.suspects) == (State.STALLED, (), suspects)
    if suspects:
        assert summary(job).startswith("ranks 4-7 on gpu-1 cannot be ruled out: the whole job waits for all_reduce #4")
        assert advice(job).startswith("Where ranks 4-7 run, look for a failed GPU")
