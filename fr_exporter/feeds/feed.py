"""The interface between a feed and the monitor."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import Group, Rank
from fr_exporter.model.records import SyncStatus
from fr_exporter.model.sight import Coverage
from fr_exporter.model.snapshot import View, WorldStatus
from fr_exporter.model.world import World
from fr_exporter.recorder.dumps.assemble import merge_groups

DEFAULT_NAME = "default"  # of a job or a world that nothing names


class Feed(Protocol):
    """One kind of input. Each has its own thread, so that a file server that hangs cannot hold up a live verdict."""

    name: str

    def poll(self, judged: Sequence[WorldStatus] = ()) -> View | None:
        """What the feed sees now, or None if nothing has changed. `judged` are its last view's worlds, whose verdicts
        may call for a closer look."""

    def wait(self) -> None:
        """Returns when it is time to poll again."""

    def close(self) -> None: ...


def with_awaited_actors(observations: Iterable[Observation], syncs: Iterable[SyncStatus]) -> list[Observation]:
    """Each world gets the actors that its job's oldest weight sync waits for."""
    running = [((own.job, own.namespace), own.running) for own in syncs if own.running]
    awaited = {job: sync.awaited for job, sync in sorted(running, key=lambda item: -item[1].since) if sync.awaited}
    return [
        replace(seen, world=replace(seen.world, awaited_actors=actors))
        if (actors := awaited.get((seen.name, seen.namespace)))
        else seen
        for seen in observations
    ]


def world_of_probes(ranks: Iterable[Rank], size: int, coverage: Coverage) -> World:
    by_number = {rank.rank: rank for rank in sorted(ranks, key=lambda rank: rank.rank)}
    groups = merge_groups(by_number.values(), size)
    # A rank's last sample still holds the calls of a group that it has since destroyed.
    sampled = {label for rank in by_number.values() if rank.trace for label in rank.trace.labels}
    groups |= {label: Group(label, "", None, on_device=False, comparable=False) for label in sampled - groups.keys()}
    return World(size, by_number, groups, coverage)
