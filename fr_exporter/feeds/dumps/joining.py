"""Joins the folders that hold one world's dumps, since each host dumps to its own disk."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fr_exporter.feeds.dumps.folders import DumpFolder, difference, share_a_process
from fr_exporter.model.text import clean
from fr_exporter.stats.layout import EVIDENCE_FOLDER

_ATTEMPT = re.compile(r"(?:attempt|restart|retry|quorum)[_-]?[0-9]+", re.IGNORECASE)
_MOST_COMPARED = 64  # worlds, with each folder


@dataclass(eq=False)
class WorldFolders:
    """The places of one world."""

    places: list[DumpFolder]
    notes: list[str] = field(default_factory=list)

    @property
    def ranks(self) -> set[int]:
        return {rank for place in self.places for rank in place.ranks}

    @property
    def main(self) -> DumpFolder:
        """The one to compare others with."""
        return next((p for p in self.places if p.newest and p.newest.rank.trace), self.places[0])

    @property
    def partial(self) -> bool:
        return not 0 < self.main.size <= len(self.ranks)


def join_folders(places: Sequence[DumpFolder], mode: str) -> list[WorldFolders]:
    """`mode` is --folders."""
    if mode == "join" and len(places) > 1:
        return [WorldFolders(list(places), [f"{_joined(places)}, as --folders join says."])]
    if mode == "apart":
        return [WorldFolders([place]) for place in places]
    dumped = _join_hosts([WorldFolders([place]) for place in places if not place.origin])
    return _add_snapshots(dumped, _join_snapshots([place for place in places if place.origin]))


def _join_hosts(worlds: list[WorldFolders]) -> list[WorldFolders]:
    """Near relations first: folders whose paths differ in one name, from the last name up, and then any."""
    depth = max((world.main.path.count("/") for world in worlds), default=0)
    for level in (*range(1, depth + 1), 0):
        families = defaultdict(list)
        for world in worlds:
            if world.partial:
                families[_family(world.places[0], level)].append(world)
        for family in families.values():
            for first, *rest in _agreeing(family):
                ranks = [world.ranks for world in (first, *rest)]
                if rest and sum(map(len, ranks)) == len(set().union(*ranks)):
                    for world in rest:
                        first.places += world.places
                        world.places = []
        worlds = [world for world in worlds if world.places]
    partial = [world for world in worlds if world.partial and world.main.size]
    for world in worlds:
        if len(world.places) > 1:
            reason = "their ranks do not overlap, and their groups and times agree"
            world.notes.append(f"{_joined(world.places)}: {reason}. --folders apart would keep them apart.")
        if world in partial and (other := _nearest(world, partial)):
            world.notes.append(f"{_kept_apart(world, other)} --folders join would read them as one world.")
    return worlds


def _family(place: DumpFolder, level: int) -> tuple[object, ...]:
    names = place.path.split("/")
    if 0 < level <= len(names):
        names[-level] = "*"
    return tuple(_ATTEMPT.findall(place.path)), place.suffix, tuple(names) if level else ()


def _agreeing(family: list[WorldFolders]) -> Iterator[list[WorldFolders]]:
    """A folder with no entries agrees with too much, so it is placed last."""
    runs: list[tuple[DumpFolder, list[WorldFolders]]] = []
    for world in sorted(family, key=lambda world: not (world.main.newest and world.main.newest.rank.trace)):
        main = world.main
        if run := next((run for first, run in runs[-_MOST_COMPARED:] if not difference(main, first)), None):
            run.append(world)
        else:
            runs.append((main, [world]))
    return (run for _, run in runs)


def _nearest(world: WorldFolders, partial: list[WorldFolders]) -> WorldFolders | None:
    others = [other for other in partial[:_MOST_COMPARED] if other is not world]
    ranks, path = world.ranks, world.main.path
    return max(
        others,
        key=lambda o: (ranks.isdisjoint(o.ranks), len(os.path.commonpath([path or "/", o.main.path or "/"]))),
        default=None,
    )


def _kept_apart(world: WorldFolders, other: WorldFolders) -> str:
    why = difference(world.main, other.main)
    if not why and not world.ranks.isdisjoint(other.ranks):
        why = "both hold the same ranks"
    elif not why and _family(world.main, 0) != _family(other.main, 0):
        why = "their names are those of different runs"
    return f"Kept apart from {clean(other.main.path, 256)}, since {why or 'other folders hold the same ranks'}."


def _joined(places: Sequence[DumpFolder]) -> str:
    top = os.path.commonpath([place.path or "/" for place in places])
    names = [clean(os.path.relpath(place.path or "/", top)) for place in places[:3]]
    return f"Read {len(places)} folders as one world ({', '.join(names)}{', ...' * (len(places) > 3)})"


def _join_snapshots(places: list[DumpFolder]) -> list[WorldFolders]:
    """A snapshot names its job and world."""
    worlds: dict[tuple[str, ...], list[WorldFolders]] = defaultdict(list)
    for place in places:
        assert place.origin
        known = worlds[place.origin.job, place.origin.world]
        if known and not difference(place, known[0].main):
            known[0].places.append(place)
        else:
            known.append(WorldFolders([place]))
    return [world for known in worlds.values() for world in known]


def _add_snapshots(dumped: list[WorldFolders], snapshots: list[WorldFolders]) -> list[WorldFolders]:
    """PyTorch's dumps and the probe's snapshots of one run are one world."""
    for taken in snapshots:
        same = next((world for world in dumped if _one_run(world, taken)), None)
        if same:
            dumped.remove(same)
            taken.places += same.places
            taken.notes += ["Read the probe's snapshots together with PyTorch's dumps.", *same.notes]
    return [*dumped, *snapshots]


def _one_run(dumped: WorldFolders, taken: WorldFolders) -> bool:
    by_rank = {rank: place for place in taken.places for rank in place.ranks}
    pairs = {(place, by_rank[rank]) for place in dumped.places for rank in place.ranks if rank in by_rank}
    answers = {share_a_process(*pair) for pair in pairs} - {None}
    if answers:
        return True in answers
    home = taken.main.path.rpartition(f"/{EVIDENCE_FOLDER}/")[0]
    return any(place.path == home for place in dumped.places) and not difference(dumped.main, taken.main)
