"""Runs the collectors. A failing one reports itself and never fails the scrape.

A collector is a module that declares Metrics and has `collect(snapshot)`, `collect_job(job)` or both.
"""

import logging
import time
from collections.abc import Iterator
from itertools import accumulate
from types import ModuleType

from prometheus_client.core import Metric as Family
from prometheus_client.samples import Sample as Point
from prometheus_client.utils import floatToGoString

from fr_exporter.collectors import (
    drops,
    event_cache,
    exporter,
    findings,
    incidents,
    planner,
    positions,
    ranks,
    speed,
    summaries,
    timings,
    verdict,
    waits,
    weight_sync,
)
from fr_exporter.collectors.metric import Metric, Sample, relayed
from fr_exporter.model.histogram import Histogram
from fr_exporter.model.snapshot import Snapshot

log = logging.getLogger(__name__)

COLLECTORS = (
    verdict,
    findings,
    incidents,
    summaries,
    positions,
    waits,
    ranks,
    speed,
    timings,
    event_cache,
    weight_sync,
    planner,
    drops,
    exporter,
)
SUCCESS = Metric("fr_exporter_collector_success", "gauge", ("collector",), "Whether the collector ran without a fault.")
DURATION = Metric("fr_exporter_collector_duration_seconds", "gauge", ("collector",), "How long the collector took.")
FAILED = Metric("fr_exporter_failed_collectors", "gauge", (), "How many collectors had a fault.")


def declared(module: ModuleType) -> list[Metric]:
    return [value for value in vars(module).values() if isinstance(value, Metric)]


def samples(snapshot: Snapshot) -> dict[Metric, list[Sample]]:
    found: dict[Metric, list[Sample]] = {metric: [] for module in COLLECTORS for metric in declared(module)}
    found |= {SUCCESS: [], DURATION: []}
    for module in COLLECTORS:
        name, started, succeeded = module.__name__.rpartition(".")[2], time.perf_counter(), True
        try:
            for sample in _run(module, snapshot):
                found[sample.metric].append(sample)
        except Exception:
            log.exception("collector failed", extra={"fields": {"collector": name}})
            succeeded = False
        found[SUCCESS].append(SUCCESS((name,), succeeded))
        found[DURATION].append(DURATION((name,), time.perf_counter() - started))
    found[FAILED] = [FAILED((), sum(not sample.value for sample in found[SUCCESS]))]
    return {metric: own for metric, own in found.items() if own}


def _run(module: ModuleType, snapshot: Snapshot) -> Iterator[Sample]:
    if hasattr(module, "collect"):
        yield from module.collect(snapshot)
    if hasattr(module, "collect_job"):
        for job in snapshot.jobs:
            own = module.collect_job(job)
            yield from relayed(own, job.namespace) if job.relayed else own


def family(metric: Metric, own: list[Sample]) -> Family:
    """Builds a metric family. It is new on every scrape, so series that have gone disappear."""
    result = Family(metric.name.removesuffix("_total"), metric.help, metric.kind)
    for _, values, value, extra in own:
        labels = {name: text for name, text in (*zip(metric.labels, values, strict=True), *extra) if text}
        if isinstance(value, Histogram):
            result.samples += _histogram(metric.name, labels, value)
        else:
            result.samples.append(Point(metric.name, labels, float(value)))
    return result


def _histogram(name: str, labels: dict[str, str], histogram: Histogram) -> list[Point]:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    buckets = zip(bounds, accumulate(histogram.counts), strict=True)
    return [
        *(Point(f"{name}_bucket", labels | {"le": bound}, count) for bound, count in buckets),
        Point(f"{name}_count", labels, sum(histogram.counts)),
        Point(f"{name}_sum", labels, histogram.total),
    ]
