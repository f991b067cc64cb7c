"""Durations of collectives, and the skew of their members' arrivals."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import WORLD, Metric, Sample
from fr_exporter.model.snapshot import WorldStatus

DURATION = Metric(
    "fr_collective_duration_seconds",
    "histogram",
    (*WORLD, "op", "description"),
    "GPU time of each rank's collectives, waiting for peers included, with TORCH_NCCL_ENABLE_TIMING=1. Without it, on "
    "nccl2, a lower bound from the rank's call: until the last member's, or until 1.25 s before its end was noticed.",
)
SKEW = Metric(
    "fr_collective_arrival_skew_seconds",
    "histogram",
    (*WORLD, "op", "description"),
    "From the first member in sight arriving at a collective to the last.",
)
COMPARED = Metric("fr_collective_compared_total", "counter", WORLD, "Collectives whose members were compared for skew.")
COVERAGE = Metric(
    "fr_collective_sample_coverage_ratio", "gauge", WORLD, "The share of collectives so far that were compared."
)


def collect_job(job: WorldStatus) -> Iterator[Sample]:
    world, timings = (job.name, job.label), job.timings
    for metric, histograms in ((DURATION, timings.durations), (SKEW, timings.skews)):
        for kind, histogram in histograms.items():
            yield metric((*world, *kind), histogram)
    if timings.compared:
        yield COMPARED(world, timings.compared)
        yield COVERAGE(world, timings.compared / (timings.compared + timings.missed))
