"""Simulated jobs as their probes would show them, marks included."""

import os
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fr_exporter.analysis.verdict import judge
from fr_exporter.model.verdict import State
from fr_exporter.recorder.gpu import Reading, with_gpu
from tests.support.pods import TestHub, deal, seen_at
from tests.support.simulation import FAULTS, simulate
from tests.support.story import blamed, world_of

SEEDS = int(os.environ.get("PROPERTY_EXAMPLES", "200"))
NO_REPLAYS = SimpleNamespace(replays={})


def probed(seed, **choices):
    job = simulate(seed, complete=True, only_active=False, **choices)
    world = world_of(job.dumps)
    now = max(rank.seen_at for rank in world.ranks.values())
    ranks = {}
    for number, rank in world.ranks.items():
        unreached_at, stream = job.marks[number]
        reading = Reading(1, 1, 0.0, "on", 0.0, unreached_at, False, stream)
        groups = tuple(g for g in world.groups.values() if g.label in rank.positions or number in (g.members or ()))
        ranks[number] = with_gpu(replace(seen_at(rank, now), groups=groups), NO_REPLAYS, reading, exact=True)
    return job, replace(world, ranks=ranks), now


@pytest.mark.parametrize("unseen", [False, True])
def test_no_rank_is_blamed_whose_gpu_only_waits(unseen):
    mixes = [[], ["hung"], ["hung"], ["hung", "hung"], *(["hung", fault] for fault in FAULTS), ["absent"]]
    for seed in range(SEEDS):
        job, world, _ = probed(seed, faults=mixes[seed % len(mixes)], unseen=unseen)
        verdict = judge(world, 10)
        assert blamed(verdict).keys() <= job.faults.keys(), (seed, job.faults, verdict.culprits)
        if job.faults:
            assert verdict.state is not State.HEALTHY or verdict.standstill, (seed, job.faults)
        else:
            assert (verdict.state, verdict.suspects) == (State.HEALTHY, ()), seed


def test_one_hung_gpu_is_named_by_one_exporter_and_by_a_hub():
    for seed in range(SEEDS // 5):
        job, world, now = probed(seed, mesh=(2, 3, 2), faults=["hung"], ring=None)
        expected = dict.fromkeys(job.faults, "frozen")
        assert blamed(judge(world, 10)) == expected, seed
        pods = deal(world.ranks, world.size, [range(0, 12, 2), range(1, 12, 2)])
        pods[0].ahead = 300
        assert blamed(TestHub(pods).job(now).verdict) == expected, seed


def test_behind_an_unseen_communicator_the_hung_gpu_is_at_least_a_suspect():
    suspected = 0
    for seed in range(SEEDS // 5):
        job, world, _ = probed(seed, mesh=(2, 3, 2), faults=["hung"], ring=None, unseen=True)
        verdict = judge(world, 10)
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
    verdict = judge(replace(world, ranks=ranks), 10)
    assert not verdict.culprits
    assert job.faults.keys() <= set(verdict.suspects)
