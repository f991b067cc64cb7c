"""Turns a stats file's record sections into the model. Any language can write them, so nothing is taken on trust."""

import json
import math
import struct
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
from fr_exporter.stats import records as wire
from fr_exporter.stats.reader import StatsFile

# What reading a document of the wrong shape can raise.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, struct.error)

_LARGEST = 2.0**63  # far from where sums would overflow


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


def amount(value: Any) -> float:
    if isinstance(value, bool) or not 0 <= value <= _LARGEST:
        raise ValueError(f"{value} is no count or time")
    return float(value)


def count(value: Any) -> int:
    if not amount(value).is_integer():
        raise ValueError(f"{value} is no whole number")
    return int(value)


def label(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError("a name must be text, and not empty")
    return clean(value)


def histogram(counts: Sequence[Any], seconds: Any, finer: Sequence[Any] | None = None) -> Histogram:
    """`finer` pairs some of FINER_BOUNDS with their counts, which `counts` includes. Older writers lack it."""
    if len(counts) != len(wire.BOUNDS) + 1:
        raise ValueError(f"a histogram has {len(counts)} buckets")
    coarse = Histogram(wire.BOUNDS, tuple(map(count, counts)), amount(seconds))
    if finer is None:
        return coarse
    divided = list(coarse.with_bounds(wire.SYNC_BOUNDS).counts)
    for bound, number in finer:
        if bound in wire.FINER_BOUNDS:
            divided[wire.SYNC_BOUNDS.index(bound)] += count(number)
            divided[wire.SYNC_BOUNDS.index(wire.BOUNDS[bisect_left(wire.BOUNDS, bound)])] -= count(number)
    return Histogram(wire.SYNC_BOUNDS, tuple(map(count, divided)), coarse.total)


def _weight_sync(payload: bytes) -> Records:
    line, _, rest = payload.partition(b"\n")
    head = json.loads(line)
    numbers = struct.unpack(f"<{wire.ACTOR_ROWS + wire.ACTOR_ROW_SIZE * len(head['actors'])}d", rest)

    def histogram_at(start: int) -> Histogram:
        *counts, seconds = numbers[start : start + wire.HISTOGRAM_SIZE]
        finer = [pair for index, *pair in head["finer"] if index == start] if "finer" in head else None
        return histogram(counts, seconds, finer)

    def actor_at(start: int) -> Actor:
        syncs, *times = numbers[start : start + wire.ACTOR_ROW_SIZE]
        return Actor(count(syncs), *map(amount, times))

    last = None
    if at := amount(numbers[wire.LAST_SUCCESS]):
        values = zip(wire.STATS, numbers[wire.LAST_STATS :], strict=False)
        stats = {stat: amount(value) for stat, value in values if not math.isnan(value)}
        slowest = None if head.get("slowest") is None else label(head["slowest"])
        size = None if head.get("bytes") is None else count(head["bytes"])
        last = LastSync(at, amount(numbers[wire.LAST_DURATION]), stats, slowest, size)
    rows = zip(head["actors"], range(wire.ACTOR_ROWS, len(numbers), wire.ACTOR_ROW_SIZE), strict=True)
    syncs = WeightSyncs(
        histogram_at(wire.DURATION_HISTOGRAM),
        histogram_at(wire.ACTOR_HISTOGRAM),
        {stat: histogram_at(wire.STAT_HISTOGRAMS + i * wire.HISTOGRAM_SIZE) for i, stat in enumerate(wire.STATS)},
        summed((label(name), actor_at(start)) for name, start in rows),
        Failures(count(numbers[wire.FAILURES]), amount(numbers[wire.LAST_FAILURE])),
        last,
        tuple(dict.fromkeys(map(label, head.get("failed", ())[: wire.MAX_FAILED_ACTORS]))),
    )
    return Records(weight_syncs=syncs)


def _syncing(payload: bytes) -> Records:
    running = (
        RunningSync(amount(sync["since"]), tuple(map(label, sync["awaited"])), count(sync["awaited_count"]))
        for sync in json.loads(payload)
    )
    return Records(running_syncs=tuple(running))


def _planner(payload: bytes) -> Records:
    def plans(row: Any) -> Plans:
        failures = summed((label(why), Failures(count(n), amount(at))) for why, (n, at) in row["failures"].items())
        return Plans(histogram(row["buckets"], row["seconds"]), failures)

    rows = json.loads(payload)
    return Records(plans=summed(((label(row["planner"]), label(row["technique"])), plans(row)) for row in rows))


def _event_cache(payload: bytes) -> Records:
    def cache(row: Any) -> EventCache:
        if count(row["hits"]) > count(row["requests"]):
            raise ValueError("more hits than requests")
        pool = None if row.get("pool") is None else count(row["pool"])
        return EventCache(count(row["requests"]), count(row["hits"]), pool)

    found = json.loads(payload)
    enabled = found.get("enabled")
    return Records(
        event_caches={(None, None, source): cache(found[source]) for source in wire.SOURCES if source in found},
        event_cache_enabled={(None, None): enabled} if isinstance(enabled, bool) else {},
    )


def _drops(payload: bytes) -> Records:
    return Records(drops=summed((label(what), count(n)) for what, n in json.loads(payload).items()))


SECTIONS: Mapping[str, Callable[[bytes], Records]] = {
    "weight_sync": _weight_sync,
    "syncing": _syncing,
    "planner": _planner,
    "event_cache": _event_cache,
    "drops": _drops,
}
