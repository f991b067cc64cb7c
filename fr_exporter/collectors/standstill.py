"""What holds a world up without being a hang in a collective, and so has a threshold of its own."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import RANK, WORLD, Metric, Sample
from fr_exporter.model.frames import own_frame
from fr_exporter.model.snapshot import Job

STANDSTILL = Metric(
    "fr_world_standstill_seconds",
    "gauge",
    (*WORLD, "where"),
    "While no rank in sight advances or waits in a collective, for how long most have been at the line `where`.",
)
LATE = Metric(
    "fr_rank_late",
    "gauge",
    (*RANK, "call"),
    "1 for a culprit that its peers wait for in `init_process_group`, or in a call that makes or destroys a group.",
)


def collect_job(job: Job) -> Iterator[Sample]:
    world, verdict = (job.name, job.label), job.verdict
    if still := verdict.standstill:
        yield STANDSTILL((*world, str(own_frame(still.where) or "")), still.seconds)
    for culprit in verdict.culprits:
        if culprit.late_for:
            yield LATE((*world, str(culprit.rank), culprit.late_for), 1)
