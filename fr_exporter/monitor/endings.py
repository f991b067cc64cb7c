"""A world as it stands around the fall of its ranks."""

from dataclasses import replace

from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.model.world import World

_SETTLE_SECONDS = 1.0


def first_fall(world: World) -> float | None:
    """The latest that the first rank to end without a clean exit can have ended."""
    ends = (rank.end for rank in world.ranks.values())
    return min((end.latest for end in ends if end and end.how is not Ending.CLEAN), default=None)


def with_ends_settled(world: World, fell_at: float) -> World:
    """Ranks fall within moments of each other, and the first end to be noticed need not be the first to happen.
    So no end counts until every other rank has been seen a moment after it."""
    if all(rank.end or rank.sight.earliest >= fell_at + _SETTLE_SECONDS for rank in world.ranks.values()):
        return world
    ending = {n: replace(_alive(rank), hidden_wait=HiddenWait.ENDING) for n, rank in world.ranks.items() if rank.end}
    return replace(world, ranks={**world.ranks, **ending})


def before_the_fall(world: World) -> World:
    """With each rank that fell as it was last seen."""
    fallen = {n: _alive(rank) for n, rank in world.ranks.items() if rank.end and rank.end.how is not Ending.CLEAN}
    return replace(world, ranks={**world.ranks, **fallen})


def _alive(rank: Rank) -> Rank:
    assert rank.probe
    assert rank.end
    silent_seconds = max(rank.end.earliest - rank.seen_at, 0.0)
    return replace(rank, probe=replace(rank.probe, end=None, silent_seconds=silent_seconds))
