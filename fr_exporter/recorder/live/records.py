"""Turns a stats file's record sections into the model."""

import json
import math
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from msgspec import Struct, field

from fr_exporter.model.histogram import Histogram
from fr_exporter.model.records import (
    Actor,
    EventCache,
    Failures,
    LastSync,
    Plans,
    Records,
    RunningSync,
    WeightSyncs,
    summed,
)
from fr_exporter.model.text import clean
from fr_exporter.recorder.live.checked import MALFORMED, Buckets, Count, Name, Seconds, checked
from fr_exporter.stats import records as wire
from fr_exporter.stats.reader import StatsFile


@dataclass(frozen=True)
class Writer:
    """A process that has a stats file."""

    file: StatsFile
    job: str
    alive: bool
    world: str | None = None
    rank: int | None = None


def decode(section: str, payload: bytes) -> Records:
    """One of `SECTIONS`, as if from a live process with no rank. Raises ValueError where it is malformed."""
    try:
        return SECTIONS[section](payload)
    except MALFORMED as error:
        raise ValueError(f"the {section} section is malformed: {clean(repr(error))}") from None


def in_weight_sync(file: StatsFile) -> bool:
    section = file.sections.get("syncing")
    try:
        return section is not None and bool(decode("syncing", section.payload).running_syncs)
    except ValueError:
        return False


def histogram(counts: tuple[int, ...], seconds: float, finer: Iterable[tuple[float, int]] | None = None) -> Histogram:
    """`finer` pairs some of FINER_BOUNDS with their counts, which `counts` includes. Older writers lack it."""
    coarse = Histogram(wire.BOUNDS, counts, seconds)
    if finer is None:
        return coarse
    divided = list(coarse.with_bounds(wire.SYNC_BOUNDS).counts)
    for bound, number in finer:
        if bound in wire.FINER_BOUNDS:
            divided[wire.SYNC_BOUNDS.index(bound)] += number
            divided[wire.SYNC_BOUNDS.index(wire.BOUNDS[bisect_left(wire.BOUNDS, bound)])] -= number
    return Histogram(wire.SYNC_BOUNDS, checked(divided, tuple[Count, ...]), seconds)


class _SyncHead(Struct):
    """The line of JSON that the `weight_sync` section begins with."""

    actors: list[Name]
    slowest: Name | None = None
    failed: tuple[Name, ...] = ()
    size_bytes: Count | None = field(default=None, name="bytes")
    finer: list[tuple[Count, float, Count]] | None = None  # where a histogram starts, a bound, and its count


class _SyncNumbers(Struct, array_like=True):
    """The doubles that follow it."""

    failures: Count
    last_failure: Seconds
    last_success: Seconds
    last_seconds: Seconds
    last_stats: dict[str, Seconds]
    histograms: dict[int, tuple[Buckets, Seconds]]  # by where they start
    actors: list[tuple[Count, Seconds, Seconds, Seconds]]


def _weight_sync(payload: bytes) -> Records:
    line, _, rest = payload.partition(b"\n")
    head = checked(json.loads(line), _SyncHead)
    numbers = _numbers(struct.unpack(f"<{wire.ACTOR_ROWS + wire.ACTOR_ROW_SIZE * len(head.actors)}d", rest))

    def histogram_at(start: int) -> Histogram:
        finer = None if head.finer is None else [(bound, count) for at, bound, count in head.finer if at == start]
        return histogram(*numbers.histograms[start], finer)

    slowest = head.slowest and clean(head.slowest)
    last = LastSync(numbers.last_success, numbers.last_seconds, numbers.last_stats, slowest, head.size_bytes)
    syncs = WeightSyncs(
        histogram_at(wire.DURATION_HISTOGRAM),
        histogram_at(wire.ACTOR_HISTOGRAM),
        {stat: histogram_at(wire.STAT_HISTOGRAMS + i * wire.HISTOGRAM_SIZE) for i, stat in enumerate(wire.STATS)},
        summed((clean(name), Actor(*row)) for name, row in zip(head.actors, numbers.actors, strict=True)),
        Failures(numbers.failures, numbers.last_failure),
        last if last.at else None,
        tuple(dict.fromkeys(map(clean, head.failed[: wire.MAX_FAILED_ACTORS]))),
    )
    return Records(weight_syncs=syncs)


def _numbers(doubles: tuple[float, ...]) -> _SyncNumbers:
    scalars = (wire.FAILURES, wire.LAST_FAILURE, wire.LAST_SUCCESS, wire.LAST_DURATION)
    stats = zip(wire.STATS, doubles[wire.LAST_STATS :], strict=False)
    starts, buckets = range(wire.DURATION_HISTOGRAM, wire.ACTOR_ROWS, wire.HISTOGRAM_SIZE), wire.HISTOGRAM_SIZE - 1
    fields = [
        *(doubles[index] for index in scalars),
        {stat: value for stat, value in stats if not math.isnan(value)},
        {at: (doubles[at : at + buckets], doubles[at + buckets]) for at in starts},
        [doubles[at : at + wire.ACTOR_ROW_SIZE] for at in range(wire.ACTOR_ROWS, len(doubles), wire.ACTOR_ROW_SIZE)],
    ]
    return checked(fields, _SyncNumbers)


class _RunningSync(Struct):
    since: Seconds
    awaited: list[Name]
    awaited_count: Count


def _syncing(payload: bytes) -> Records:
    rows = checked(json.loads(payload), list[_RunningSync])
    running = (RunningSync(row.since, tuple(map(clean, row.awaited)), row.awaited_count) for row in rows)
    return Records(running_syncs=tuple(running))


class _Plans(Struct):
    planner: Name
    technique: Name
    buckets: Buckets
    seconds: Seconds
    failures: dict[Name, tuple[Count, Seconds]]


def _planner(payload: bytes) -> Records:
    def plans(row: _Plans) -> Plans:
        failures = summed((clean(why), Failures(*figures)) for why, figures in row.failures.items())
        return Plans(histogram(row.buckets, row.seconds), failures)

    rows = checked(json.loads(payload), list[_Plans])
    return Records(plans=summed(((clean(row.planner), clean(row.technique)), plans(row)) for row in rows))


class EventCounts(Struct):
    requests: Count
    hits: Count
    pool: Count | None = None

    def __post_init__(self) -> None:
        if self.hits > self.requests:
            raise ValueError("more hits than requests")


class _EventCaches(Struct):
    enabled: bool | None = None
    counted: EventCounts | None = None
    estimated: EventCounts | None = None
    reported: EventCounts | None = None


def _event_cache(payload: bytes) -> Records:
    found = checked(json.loads(payload), _EventCaches)
    by_source = {source: counts for source in wire.SOURCES if (counts := getattr(found, source))}
    return Records(
        event_caches={(None, None, s): EventCache(own.requests, own.hits, own.pool) for s, own in by_source.items()},
        event_cache_enabled={} if found.enabled is None else {(None, None): found.enabled},
    )


def _drops(payload: bytes) -> Records:
    counts = checked(json.loads(payload), dict[Name, Count])
    return Records(drops=summed((clean(what), count) for what, count in counts.items()))


SECTIONS: Mapping[str, Callable[[bytes], Records]] = {
    "weight_sync": _weight_sync,
    "syncing": _syncing,
    "planner": _planner,
    "event_cache": _event_cache,
    "drops": _drops,
}
