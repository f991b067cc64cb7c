"""Metrics of PyTorch's CUDA event cache. A rank's sources measure the same requests, so never sum them."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import JOB, RANK, Metric, Sample
from fr_exporter.model.snapshot import Snapshot

_SOURCE = (*RANK, "source")
_ESTIMATE = " With source=estimated it is an estimate, from the peak of unfinished NCCL works."

REQUESTS = Metric("fr_event_cache_requests_total", "counter", _SOURCE, "CUDA events asked of the cache." + _ESTIMATE)
HITS = Metric("fr_event_cache_hits_total", "counter", _SOURCE, "Requests that reused a cached CUDA event." + _ESTIMATE)
HIT_RATIO = Metric(
    "fr_event_cache_hit_ratio", "gauge", _SOURCE, "Hits over requests since the process began." + _ESTIMATE
)
POOL = Metric("fr_event_cache_pool_events", "gauge", _SOURCE, "CUDA events in the pool, in use or free." + _ESTIMATE)
ENABLED = Metric("fr_event_cache_enabled", "gauge", RANK, "1 where a NCCL rank's CUDA event cache is on, else 0.")
LARGEST_POOL = Metric(
    "fr_event_cache_largest_pool_events", "gauge", (*JOB, "source"), "The largest pool among the ranks in sight."
)
DISABLED = Metric("fr_event_cache_disabled_ranks", "gauge", JOB, "NCCL ranks in sight whose CUDA event cache is off.")


def collect(snapshot: Snapshot) -> Iterator[Sample]:
    for job, records in snapshot.records.items():
        largest: dict[str, int] = {}
        for (world, rank, source), cache in records.event_caches.items():
            labels = (*_rank(job, world, rank), source)
            yield REQUESTS(labels, cache.requests)
            yield HITS(labels, cache.hits)
            if cache.requests:
                yield HIT_RATIO(labels, cache.hits / cache.requests)
            if cache.pool is not None:
                yield POOL(labels, cache.pool)
                largest[source] = max(largest.get(source, 0), cache.pool)
        yield from (LARGEST_POOL((job, source), pool) for source, pool in largest.items())
        for (world, rank), enabled in records.event_cache_enabled.items():
            yield ENABLED(_rank(job, world, rank), int(enabled))
        if records.event_cache_enabled:
            yield DISABLED((job,), sum(not enabled for enabled in records.event_cache_enabled.values()))


def _rank(job: str, world: str | None, rank: int | None) -> tuple[str, str, str]:
    return job, world or "", "" if rank is None else str(rank)
