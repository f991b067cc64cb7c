"""The types for what a job's processes recorded: weight syncs, plans, the event cache and drops.

Times are Unix seconds.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import add
from typing import TypeVar

from fr_exporter.model.histogram import Histogram

_K = TypeVar("_K")
_V = TypeVar("_V")


@dataclass(frozen=True, slots=True)
class Actor:
    syncs: int
    seconds: float
    last_seconds: float
    last_at: float

    def __add__(self, other: "Actor") -> "Actor":
        last_at, last_seconds = max((self.last_at, self.last_seconds), (other.last_at, other.last_seconds))
        return Actor(self.syncs + other.syncs, self.seconds + other.seconds, last_seconds, last_at)


@dataclass(frozen=True, slots=True)
class Failures:
    count: int = 0
    last_at: float = 0.0

    def __add__(self, other: "Failures") -> "Failures":
        return Failures(self.count + other.count, max(self.last_at, other.last_at))


@dataclass(frozen=True, slots=True)
class LastSync:
    at: float
    seconds: float
    stats: Mapping[str, float]  # empty where only the whole was timed
    slowest_actor: str | None
    size_bytes: int | None = None

    @property
    def bytes_per_second(self) -> float | None:
        return self.size_bytes / self.seconds if self.size_bytes is not None and self.seconds >= 1e-9 else None


@dataclass(frozen=True, slots=True)
class RunningSync:
    since: float
    awaited: tuple[str, ...]  # the first few, where there are many
    awaited_count: int


@dataclass(frozen=True, slots=True)
class SyncStatus:
    """What tells whether a job's weight sync is stuck. A sync may be a driver's, so it belongs to no world."""

    job: str
    namespace: str
    running: RunningSync | None  # the oldest
    last_at: float = 0.0  # when the latest successful one ended
    last_seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class WeightSyncs:
    """Syncs that have ended. Those that failed are counted in `failures` alone."""

    duration: Histogram
    actor_duration: Histogram
    stats: Mapping[str, Histogram]
    actors: Mapping[str, Actor]
    failures: Failures
    last: LastSync | None
    failed_actors: tuple[str, ...] = ()  # of the latest failure, where they are known

    def __add__(self, other: "WeightSyncs") -> "WeightSyncs":
        return WeightSyncs(
            self.duration + other.duration,
            self.actor_duration + other.actor_duration,
            summed([*self.stats.items(), *other.stats.items()]),
            summed([*self.actors.items(), *other.actors.items()]),
            self.failures + other.failures,
            max(filter(None, (self.last, other.last)), key=lambda last: last.at, default=None),
            max(self, other, key=lambda syncs: syncs.failures.last_at).failed_actors,
        )


@dataclass(frozen=True, slots=True)
class Plans:
    duration: Histogram  # of every run, failed or not
    failures: Mapping[str, Failures]  # by reason

    @property
    def runs(self) -> int:
        return sum(self.duration.counts)

    def __add__(self, other: "Plans") -> "Plans":
        return Plans(self.duration + other.duration, summed([*self.failures.items(), *other.failures.items()]))


@dataclass(frozen=True, slots=True)
class EventCache:
    """One rank's figures from one source."""

    requests: int
    hits: int
    pool: int | None = None  # None where the source cannot tell, or the process has ended

    def __add__(self, other: "EventCache") -> "EventCache":
        pools = [pool for pool in (self.pool, other.pool) if pool is not None]
        return EventCache(self.requests + other.requests, self.hits + other.hits, sum(pools) if pools else None)


@dataclass(frozen=True, slots=True)
class Records:
    """One training job's totals. World and rank are None for processes with no rank, which add up."""

    weight_syncs: WeightSyncs | None = None
    running_syncs: tuple[RunningSync, ...] = ()
    plans: Mapping[tuple[str, str], Plans] = field(default_factory=dict)  # by planner and technique
    event_caches: Mapping[tuple[str | None, int | None, str], EventCache] = field(default_factory=dict)
    event_cache_enabled: Mapping[tuple[str | None, int | None], bool] = field(default_factory=dict)
    drops: Mapping[str, int] = field(default_factory=dict)
    syncing_processes: int = 0  # living, and have ended a weight sync


def sync_statuses(records: Mapping[str, Records]) -> tuple[SyncStatus, ...]:
    statuses = []
    for job, own in records.items():
        if own.running_syncs or own.weight_syncs:
            last = own.weight_syncs.last if own.weight_syncs else None
            times = (last.at, last.seconds) if last else ()
            statuses.append(SyncStatus(job, "", next(iter(own.running_syncs), None), *times))
    return tuple(statuses)


def summed(items: Iterable[tuple[_K, _V]], combine: Callable[[_V, _V], _V] = add) -> dict[_K, _V]:
    totals: dict[_K, _V] = {}
    for key, value in items:
        totals[key] = combine(totals[key], value) if key in totals else value
    return totals


def total(parts: Sequence[Records]) -> Records:
    syncs = [part.weight_syncs for part in parts if part.weight_syncs]
    return Records(
        sum(syncs[1:], syncs[0]) if syncs else None,
        tuple(sorted((sync for part in parts for sync in part.running_syncs), key=lambda sync: sync.since)),
        summed(item for part in parts for item in part.plans.items()),
        summed(item for part in parts for item in part.event_caches.items()),
        summed((item for part in parts for item in part.event_cache_enabled.items()), max),
        summed(item for part in parts for item in part.drops.items()),
        sum(part.syncing_processes for part in parts),
    )
