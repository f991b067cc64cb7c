"""Moves ranks that are still starting into the world that their peers have already made.

Some backends let a rank out of `init_process_group` before the others have entered it. It then waits in its first
collective, in a world whose label the late rank cannot know yet.
"""

from collections.abc import Sequence
from dataclasses import replace

from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import STARTING
from fr_exporter.model.world import World


def with_latecomers(observations: Sequence[Observation]) -> tuple[Observation, ...]:
    joined = {(seen.source, seen.key): seen for seen in observations}
    for starting in (seen for seen in observations if seen.label.startswith(STARTING)):
        homes = [seen for seen in observations if _awaits(seen, starting)]
        if homes:
            home = max(homes, key=lambda seen: seen.started_at or 0.0)
            world = home.world
            ranks = dict(sorted({**starting.world.ranks, **world.ranks}.items()))
            set_aside = {number: why for number, why in world.set_aside.items() if number not in ranks}
            joined[home.source, home.key] = replace(home, world=replace(world, ranks=ranks, set_aside=set_aside))
            del joined[starting.source, starting.key]
    return tuple(joined.values())


def _awaits(seen: Observation, starting: Observation) -> bool:
    """Whether this world waits for the starting ranks. It is of an earlier attempt if a rank has ended in it, or if it
    has had a rank of that number before."""
    ranks, launch = seen.world.ranks.values(), starting.label.removeprefix(STARTING)
    return (
        (seen.name, seen.namespace, seen.world.size) == (starting.name, starting.namespace, starting.world.size)
        and not seen.label.startswith(STARTING)
        and any(rank.probe and rank.probe.launch == launch for rank in ranks)
        and not any(rank.end for rank in ranks)
        and not _has_had(seen.world, starting.world.ranks.keys() - seen.world.ranks.keys())
    )


def _has_had(world: World, numbers: set[int]) -> bool:
    """Whether the world has had these ranks before, as when a lost node's pod is replaced while the rest still wait."""
    used = {label for rank in world.ranks.values() for label, p in rank.positions.items() if p.synchronised}
    return not all(map(numbers.isdisjoint, (world.last_known, *(world.groups[label].members or () for label in used))))
