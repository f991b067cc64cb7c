"""The totals of writers that have ended, and the JSON document in which they outlive their files.

The document has a schema of its own, so that a change to the model cannot make a stored archive unreadable. Its
mappings are lists of pairs, since keys can be tuples. A field that is added needs a default.
"""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field

import msgspec
from msgspec import Struct

from fr_exporter.model.histogram import Histogram
from fr_exporter.model.records import Actor, EventCache, Failures, LastSync, Plans, Records, WeightSyncs
from fr_exporter.model.text import clean
from fr_exporter.recorder.live.checked import MALFORMED, Buckets, Count, Seconds, checked
from fr_exporter.recorder.live.records import EventCounts, histogram
from fr_exporter.stats.records import BOUNDS


@dataclass(frozen=True)
class ArchivedJob:
    records: Records
    at: float  # when a writer was last added


@dataclass(frozen=True)
class TotalsArchive:
    jobs: Mapping[str, ArchivedJob] = field(default_factory=dict)
    folded: tuple[str, ...] = ()  # the latest files whose totals are in `jobs`, oldest first
    folded_ever: int = 0


def encode_archive(archive: TotalsArchive) -> bytes:
    jobs = [(name, _Job(_Records.of(job.records), job.at)) for name, job in archive.jobs.items()]
    document = msgspec.to_builtins(_Archive(jobs, archive.folded, archive.folded_ever))
    return json.dumps(document, separators=(",", ":")).encode()


def decode_archive(document: bytes) -> TotalsArchive:
    """Raises ValueError where it is malformed."""
    try:
        found = checked(json.loads(document), _Archive)
        # File and job names are identities here, so unlike the labels within they are kept exactly.
        jobs = {name: ArchivedJob(job.records.model(), job.at) for name, job in found.jobs}
    except MALFORMED as error:
        raise ValueError(f"the archive is malformed: {clean(repr(error))}") from None
    return TotalsArchive(jobs, found.folded, found.folded_ever)


class _Histogram(Struct, omit_defaults=True):
    buckets: Buckets
    seconds: Seconds
    finer: list[tuple[float, Count]] | None = None

    @classmethod
    def of(cls, own: Histogram) -> "_Histogram":
        finer = [(bound, n) for bound, n in zip(own.bounds, own.counts, strict=False) if n and bound not in BOUNDS]
        return cls(own.with_bounds(BOUNDS).counts, own.total, None if own.bounds == BOUNDS else finer)

    def model(self) -> Histogram:
        return histogram(self.buckets, self.seconds, self.finer)


class _Failures(Struct):
    count: Count
    last_at: Seconds


class _Actor(Struct):
    syncs: Count
    seconds: Seconds
    last_seconds: Seconds
    last_at: Seconds


class _LastSync(Struct):
    at: Seconds
    seconds: Seconds
    stats: list[tuple[str, Seconds]]
    slowest_actor: str | None
    size_bytes: Count | None = None

    @classmethod
    def of(cls, last: LastSync) -> "_LastSync":
        return cls(last.at, last.seconds, list(last.stats.items()), last.slowest_actor, last.size_bytes)

    def model(self) -> LastSync:
        stats = {clean(stat): value for stat, value in self.stats}
        return LastSync(self.at, self.seconds, stats, _label(self.slowest_actor), self.size_bytes)


class _WeightSyncs(Struct):
    duration: _Histogram
    actor_duration: _Histogram
    stats: list[tuple[str, _Histogram]]
    actors: list[tuple[str, _Actor]]
    failures: _Failures
    last: _LastSync | None
    failed_actors: tuple[str, ...] = ()

    @classmethod
    def of(cls, syncs: WeightSyncs) -> "_WeightSyncs":
        return cls(
            _Histogram.of(syncs.duration),
            _Histogram.of(syncs.actor_duration),
            [(stat, _Histogram.of(own)) for stat, own in syncs.stats.items()],
            [(name, _Actor(*astuple(actor))) for name, actor in syncs.actors.items()],
            _Failures(*astuple(syncs.failures)),
            _LastSync.of(syncs.last) if syncs.last else None,
            syncs.failed_actors,
        )

    def model(self) -> WeightSyncs:
        return WeightSyncs(
            self.duration.model(),
            self.actor_duration.model(),
            {clean(stat): own.model() for stat, own in self.stats},
            {clean(name): Actor(*msgspec.structs.astuple(actor)) for name, actor in self.actors},
            Failures(self.failures.count, self.failures.last_at),
            self.last.model() if self.last else None,
            tuple(map(clean, self.failed_actors)),
        )


class _Plans(Struct):
    duration: _Histogram
    failures: list[tuple[str, _Failures]]

    @classmethod
    def of(cls, plans: Plans) -> "_Plans":
        failures = [(why, _Failures(*astuple(own))) for why, own in plans.failures.items()]
        return cls(_Histogram.of(plans.duration), failures)

    def model(self) -> Plans:
        failures = {clean(why): Failures(own.count, own.last_at) for why, own in self.failures}
        return Plans(self.duration.model(), failures)


class _Records(Struct):
    weight_syncs: _WeightSyncs | None
    plans: list[tuple[tuple[str, str], _Plans]]
    event_caches: list[tuple[tuple[str | None, Count | None, str], EventCounts]]
    event_cache_enabled: list[tuple[tuple[str | None, Count | None], bool]]
    drops: list[tuple[str, Count]]
    running_syncs: tuple[()] = ()  # a process that has ended has none, but earlier releases need the key

    @classmethod
    def of(cls, records: Records) -> "_Records":
        return cls(
            _WeightSyncs.of(records.weight_syncs) if records.weight_syncs else None,
            [(key, _Plans.of(plans)) for key, plans in records.plans.items()],
            [(key, EventCounts(*astuple(cache))) for key, cache in records.event_caches.items()],
            list(records.event_cache_enabled.items()),
            list(records.drops.items()),
        )

    def model(self) -> Records:
        return Records(
            weight_syncs=self.weight_syncs.model() if self.weight_syncs else None,
            plans={(clean(planner), clean(technique)): own.model() for (planner, technique), own in self.plans},
            event_caches={
                (_label(world), rank, clean(source)): EventCache(own.requests, own.hits, own.pool)
                for (world, rank, source), own in self.event_caches
            },
            event_cache_enabled={(_label(world), rank): on for (world, rank), on in self.event_cache_enabled},
            drops={clean(what): count for what, count in self.drops},
        )


class _Job(Struct):
    records: _Records
    at: Seconds


class _Archive(Struct):
    jobs: list[tuple[str, _Job]]
    folded: tuple[str, ...]
    folded_ever: Count


def _label(text: str | None) -> str | None:
    return text and clean(text)
