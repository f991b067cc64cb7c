"""Where each rank is in each group, and how far behind."""

from collections import defaultdict
from collections.abc import Iterator

from fr_exporter.collectors.metric import RANK, WORLD, Metric, Sample
from fr_exporter.model.snapshot import Job

ENQUEUED = Metric(
    "fr_collective_enqueued_sequence",
    "gauge",
    (*RANK, "group"),
    "The last collective that the rank called in the group. Absent while only a count of sends and receives is known.",
)
COMPLETED = Metric(
    "fr_collective_completed_sequence",
    "gauge",
    (*RANK, "group"),
    "The collective up to which the rank has finished all in the group.",
)
LAG_OPERATIONS = Metric(
    "fr_collective_lag_operations",
    "gauge",
    (*RANK, "group"),
    "Collectives called fewer than the group's furthest member in sight.",
)
LAG_SECONDS = Metric(
    "fr_collective_lag_seconds", "gauge", RANK, "How long peers in sight have now been waiting for this rank."
)
GROUP_SIZE = Metric(
    "fr_group_size",
    "gauge",
    (*WORLD, "group", "description"),
    "Members of the group, in sight or not. From the exporters that see its first or its last member.",
)


def collect_job(job: Job) -> Iterator[Sample]:
    if job.relayed:
        yield from (LAG_SECONDS((job.name, job.label, str(n)), lag) for n, lag in job.verdict.lag_seconds.items())
        return
    furthest: dict[str, int] = defaultdict(int)
    for rank in job.world.ranks.values():
        for label, position in rank.positions.items():
            furthest[label] = max(furthest[label], position.enqueued)
    for number, rank in job.world.ranks.items():
        who = (job.name, job.label, str(number))
        if rank.positions:
            yield LAG_SECONDS(who, job.verdict.lag_seconds.get(number, 0.0))
        for label, position in rank.positions.items():
            labels = (*who, label)
            yield ENQUEUED(labels, position.enqueued)
            yield LAG_OPERATIONS(labels, furthest[label] - position.enqueued)
            if position.completed is not None:
                yield COMPLETED(labels, position.completed)
    for label in furthest:
        group = job.world.groups[label]
        ends = (group.members[0], group.members[-1]) if group.members else ()
        if group.members and len(group.members) > 1 and any(number in job.world.ranks for number in ends):
            yield GROUP_SIZE((job.name, job.label, label, group.description), len(group.members))
