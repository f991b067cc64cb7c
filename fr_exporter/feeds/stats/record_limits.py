"""Keeps a job's labels bounded however many processes write, and whatever they write."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Generic, TypeVar

from fr_exporter.model.records import Plans, Records, RunningSync, WeightSyncs, summed
from fr_exporter.stats.records import MAX_ACTORS, MAX_AWAITED, OTHER

_Name = TypeVar("_Name", bound=Hashable)


class _FirstComers(Generic[_Name]):
    """Admits the first names up to a limit. A name keeps its first answer, so that no count moves between series."""

    def __init__(self, limit: int, overflow: _Name) -> None:
        self._limit, self._overflow = limit, overflow
        self._admitted = {overflow}

    def __call__(self, name: _Name) -> _Name:
        if len(self._admitted) <= self._limit:
            self._admitted.add(name)
        return name if name in self._admitted else self._overflow


class RecordLimits:
    """The limits on one job's labels."""

    def __init__(self) -> None:
        self._planner = _FirstComers(32, (OTHER, OTHER))
        self._reason = _FirstComers(24, OTHER)
        self._drop = _FirstComers(32, OTHER)
        self._named_actor = _FirstComers(4096, OTHER)

    def apply(self, records: Records) -> Records:
        return replace(
            records,
            weight_syncs=records.weight_syncs and self._syncs(records.weight_syncs),
            running_syncs=self._running(records.running_syncs),
            plans=summed((self._planner(key), self._plans(plans)) for key, plans in records.plans.items()),
            drops=summed((self._drop(what), count) for what, count in records.drops.items()),
        )

    def _plans(self, plans: Plans) -> Plans:
        return Plans(plans.duration, summed((self._reason(why), failed) for why, failed in plans.failures.items()))

    def _syncs(self, syncs: WeightSyncs) -> WeightSyncs:
        # The latest actors rather than the first: a restarted job can bring new names for all of them.
        latest = sorted(syncs.actors.items(), key=lambda item: -item[1].last_at)[:MAX_ACTORS]
        last = syncs.last
        if last and last.slowest_actor:
            last = replace(last, slowest_actor=self._named_actor(last.slowest_actor))
        failed = tuple(dict.fromkeys(map(self._named_actor, syncs.failed_actors)))
        return replace(syncs, actors=dict(latest), last=last, failed_actors=failed)

    def _running(self, syncs: tuple[RunningSync, ...]) -> tuple[RunningSync, ...]:
        limited, room = [], MAX_AWAITED
        for sync in syncs:
            limited.append(replace(sync, awaited=tuple(map(self._named_actor, sync.awaited[:room]))))
            room -= len(limited[-1].awaited)
        return tuple(limited)
