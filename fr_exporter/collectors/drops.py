"""Metrics of what the probe dropped rather than disturb the job."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import JOB, Metric, Sample
from fr_exporter.model.snapshot import Snapshot

DROPS = Metric(
    "fr_probe_drops_total",
    "counter",
    (*JOB, "what"),
    "Records and updates that the probe dropped. The trainer's stderr has the first cause of each kind.",
)


def collect(snapshot: Snapshot) -> Iterator[Sample]:
    for job, records in snapshot.records.items():
        for what, count in records.drops.items():
            yield DROPS((job, what), count)
