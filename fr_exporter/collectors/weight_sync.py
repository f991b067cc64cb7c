"""Metrics of weight syncs from a learner to its inference actors."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import JOB, Metric, Sample
from fr_exporter.model.records import RunningSync, WeightSyncs
from fr_exporter.model.snapshot import Snapshot

_STAT = (*JOB, "stat")
_ACTOR = (*JOB, "actor")

DURATION = Metric("fr_weight_sync_duration_seconds", "histogram", JOB, "Duration of whole weight syncs that succeeded.")
ACTOR_DURATION = Metric(
    "fr_weight_sync_actor_duration_seconds", "histogram", JOB, "Every actor's time in weight syncs that succeeded."
)
STAT = Metric(
    "fr_weight_sync_stat_seconds", "histogram", _STAT, "Each sync's mean, min, max and median of its actors' times."
)
LAST = Metric(
    "fr_weight_sync_last_seconds", "gauge", _STAT, "Exact mean, min, max and median of the latest sync's actors' times."
)
LAST_DURATION = Metric("fr_weight_sync_last_duration_seconds", "gauge", JOB, "Duration of the latest whole sync.")
LAST_SUCCESS = Metric(
    "fr_weight_sync_last_success_timestamp_seconds", "gauge", JOB, "When the latest successful weight sync ended."
)
LAST_SIZE = Metric("fr_weight_sync_last_size_bytes", "gauge", JOB, "Size of the latest sync, if the job gave it.")
LAST_BANDWIDTH = Metric(
    "fr_weight_sync_last_bandwidth_bytes_per_second", "gauge", JOB, "That size divided by the sync's duration."
)
SLOWEST = Metric(
    "fr_weight_sync_slowest_actor_seconds", "gauge", _ACTOR, "The latest sync's slowest actor, and its time."
)
FAILURES = Metric(
    "fr_weight_sync_failures_total", "counter", JOB, "Weight syncs that failed; 0 from the start of the first sync."
)
LAST_FAILURE = Metric(
    "fr_weight_sync_last_failure_timestamp_seconds",
    "gauge",
    JOB,
    "When a weight sync last failed. Unlike increase(), it shows a failure from before the first scrape.",
)
ACTOR_FAILURE = Metric(
    "fr_weight_sync_actor_last_failure_timestamp_seconds",
    "gauge",
    _ACTOR,
    "The same, for at most 8 actors that raised an error or timed out in the latest failed sync.",
)
ACTOR_SYNCS = Metric("fr_weight_sync_actor_syncs_total", "counter", _ACTOR, "Successful syncs that timed this actor.")
ACTOR_SECONDS = Metric("fr_weight_sync_actor_seconds_total", "counter", _ACTOR, "This actor's time in those syncs.")
ACTOR_LAST = Metric(
    "fr_weight_sync_actor_last_seconds", "gauge", _ACTOR, "This actor's time in the latest sync that timed it."
)
PROCESSES = Metric("fr_weight_sync_processes", "gauge", JOB, "Living processes that have synced weights.")
IN_PROGRESS = Metric("fr_weight_sync_in_progress", "gauge", JOB, "Weight syncs now in progress.")
IN_PROGRESS_SINCE = Metric(
    "fr_weight_sync_in_progress_since_timestamp_seconds",
    "gauge",
    JOB,
    "When the oldest weight sync in progress began; absent while there is none.",
)
AWAITED_ACTORS = Metric(
    "fr_weight_sync_awaited_actors", "gauge", JOB, "Actors that syncs in progress wait for; absent while none runs."
)
AWAITED = Metric(
    "fr_weight_sync_awaited_actor_seconds",
    "gauge",
    _ACTOR,
    "Age of the sync in progress that still waits for this actor; present for at most 32 actors.",
)


def collect(snapshot: Snapshot) -> Iterator[Sample]:
    for job, records in snapshot.records.items():
        ended, running = records.weight_syncs, records.running_syncs
        if ended or running:
            yield FAILURES((job,), ended.failures.count if ended else 0)
            yield IN_PROGRESS((job,), len(running))
        if ended:
            yield PROCESSES((job,), records.syncing_processes)
            yield from _ended(job, ended)
        if running:
            yield from _running(job, running, snapshot.taken_at)


def _ended(job: str, syncs: WeightSyncs) -> Iterator[Sample]:
    if syncs.failures.count:
        yield LAST_FAILURE((job,), syncs.failures.last_at)
        yield from (ACTOR_FAILURE((job, actor), syncs.failures.last_at) for actor in syncs.failed_actors)
    if last := syncs.last:
        yield DURATION((job,), syncs.duration)
        yield LAST_SUCCESS((job,), last.at)
        yield LAST_DURATION((job,), last.seconds)
        if last.size_bytes is not None:
            yield LAST_SIZE((job,), last.size_bytes)
        if last.bytes_per_second is not None:
            yield LAST_BANDWIDTH((job,), last.bytes_per_second)
        for stat, seconds in last.stats.items():
            yield LAST((job, stat), seconds)
        if last.slowest_actor and "max" in last.stats:
            yield SLOWEST((job, last.slowest_actor), last.stats["max"])
    if any(syncs.actor_duration.counts):
        yield ACTOR_DURATION((job,), syncs.actor_duration)
        for stat, histogram in syncs.stats.items():
            yield STAT((job, stat), histogram)
    for name, actor in syncs.actors.items():
        yield ACTOR_SYNCS((job, name), actor.syncs)
        yield ACTOR_SECONDS((job, name), actor.seconds)
        yield ACTOR_LAST((job, name), actor.last_seconds)


def _running(job: str, syncs: tuple[RunningSync, ...], now: float) -> Iterator[Sample]:
    yield IN_PROGRESS_SINCE((job,), min(sync.since for sync in syncs))
    yield AWAITED_ACTORS((job,), sum(sync.awaited_count for sync in syncs))
    oldest_last = sorted(syncs, key=lambda sync: -sync.since)
    for name, since in {name: sync.since for sync in oldest_last for name in sync.awaited}.items():
        yield AWAITED((job, name), max(now - since, 0.0))
