"""Ranks that are still starting, beside peers that already have their world.

Some backends let a rank out of `init_process_group` before the others have entered it. It then waits in its first
collective, in a world whose label the late rank cannot know yet.
"""

from collections.abc import Sequence
from dataclasses import replace

from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import STARTING


def with_latecomers(observations: Sequence[Observation]) -> tuple[Observation, ...]:
    joined = {seen.key: seen for seen in observations}
    for starting in (seen for seen in observations if seen.label.startswith(STARTING)):
        homes = [seen for seen in observations if _awaits(seen, starting)]
        if homes:
            home = max(homes, key=lambda seen: seen.started_at or 0.0)
            world = home.world
            ranks = dict(sorted({**starting.world.ranks, **world.ranks}.items()))
            set_aside = {number: why for number, why in world.set_aside.items() if number not in ranks}
            joined[home.key] = replace(home, world=replace(world, ranks=ranks, set_aside=set_aside))
            del joined[starting.key]
    return tuple(joined.values())


def _awaits(seen: Observation, starting: Observation) -> bool:
    """A world in which a rank has ended is of an earlier attempt."""
    ranks, launch = seen.world.ranks.values(), starting.label.removeprefix(STARTING)
    return (
        (seen.name, seen.namespace, seen.world.size) == (starting.name, starting.namespace, starting.world.size)
        and not seen.label.startswith(STARTING)
        and any(rank.probe and rank.probe.launch == launch for rank in ranks)
        and not any(rank.end for rank in ranks)
    )
