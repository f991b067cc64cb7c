"""Metrics of TorchRec's sharding planners."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import JOB, Metric, Sample
from fr_exporter.model.snapshot import Snapshot

_PLANNER = (*JOB, "planner", "technique")
_REASON = (*_PLANNER, "reason")

RUNS = Metric("fr_planner_runs_total", "counter", _PLANNER, "Sharding plans attempted, failed ones included.")
FAILURES = Metric("fr_planner_failures_total", "counter", _REASON, "Sharding plans that failed.")
LAST_FAILURE = Metric(
    "fr_planner_last_failure_timestamp_seconds",
    "gauge",
    _REASON,
    "When a plan last failed for this reason. Unlike increase(), it shows the first failure.",
)
DURATION = Metric("fr_planner_duration_seconds", "histogram", _PLANNER, "Duration of plans, failed ones included.")


def collect(snapshot: Snapshot) -> Iterator[Sample]:
    for job, records in snapshot.records.items():
        for planner, plans in records.plans.items():
            yield RUNS((job, *planner), plans.runs)
            yield DURATION((job, *planner), plans.duration)
            for reason, failures in plans.failures.items():
                yield FAILURES((job, *planner, reason), failures.count)
                yield LAST_FAILURE((job, *planner, reason), failures.last_at)
