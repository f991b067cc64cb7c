"""Metrics of each rank's position and lag in each group."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

from fr_exporter.collectors.metric import RANK, WORLD, Metric, Sample
from fr_exporter.model.snapshot import WorldStatus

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
    "Collectives called fewer than the group's furthest member in sight. A hub has it for at most 64 awaited ranks.",
)
LAG_SECONDS = Metric(
    "fr_collective_lag_seconds",
    "gauge",
    RANK,
    "How long peers in sight have now been waiting for this rank. A hub has it for the same ranks.",
)
GROUP_SIZE = Metric(
    "fr_group_size",
    "gauge",
    (*WORLD, "group", "description"),
    "Members of the group, in sight or not. From the exporters that see its first or its last member.",
)

_LAGGING = 64


def collect_job(job: WorldStatus) -> Iterator[Sample]:
    if job.relayed:
        yield from _furthest_behind(job)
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


def _furthest_behind(job: WorldStatus) -> Iterator[Sample]:
    """In a hang most ranks are awaited by some other, so culprits come first, and then the longest awaited."""
    lag, culprits = job.verdict.lag_seconds, {culprit.rank for culprit in job.verdict.culprits}
    chosen = heapq.nlargest(_LAGGING, lag.keys() & job.world.ranks.keys(), key=lambda n: (n in culprits, lag[n], -n))
    furthest = {wait.group: wait.sequence for wait in sorted(job.verdict.waits, key=lambda wait: wait.sequence or 0)}
    for number in chosen:
        who = (job.name, job.label, str(number))
        yield LAG_SECONDS(who, lag[number])
        for label, position in job.world.ranks[number].positions.items():
            if (behind := (furthest.get(label) or 0) - position.enqueued) > 0:
                yield LAG_OPERATIONS((*who, label), behind)
