"""Finds a world's first failure, and reconstructs its ranks as they were before it."""

from dataclasses import replace

from fr_exporter.analysis.policy import Policy
from fr_exporter.model.gap import Gap
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.model.world import World


def first_failure(world: World) -> float | None:
    """The latest time at which the first rank to fail can have ended."""
    ends = (rank.end for rank in world.ranks.values())
    return min((end.latest for end in ends if end and end.how is not Ending.CLEAN), default=None)


def with_ends_settled(world: World, policy: Policy) -> World:
    """Ranks fail within moments of each other, and the first end to be noticed need not be the first to happen.
    So no end counts until every other rank has been seen a moment after it."""
    failed_at, ranks = first_failure(world), world.ranks
    if failed_at is None or all(r.end or r.sight.earliest >= failed_at + policy.same_moment for r in ranks.values()):
        return world
    ending = {n: replace(_alive(rank), gaps=rank.gaps | {Gap.ENDING}) for n, rank in ranks.items() if rank.end}
    return replace(world, ranks={**ranks, **ending})


def before_the_failure(world: World) -> World:
    """With each rank that failed as it was last seen."""
    failed = {n: _alive(rank) for n, rank in world.ranks.items() if rank.end and rank.end.how is not Ending.CLEAN}
    return replace(world, ranks={**world.ranks, **failed})


def _alive(rank: Rank) -> Rank:
    assert rank.probe
    assert rank.end
    silent_seconds = max(rank.end.earliest - rank.seen_at, 0.0)
    return replace(rank, probe=replace(rank.probe, end=None, silent_seconds=silent_seconds))
