"""Each world in a few series, whatever its size. The dashboards read these in place of the series by rank and group."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator

from fr_exporter.collectors.metric import RANK, WORLD, Metric, Sample
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.verdict import Activity

RANKS = Metric("fr_world_ranks", "gauge", (*WORLD, "state"), "Ranks in sight, by what they are doing.")
LONGEST_WAIT = Metric("fr_world_longest_wait_seconds", "gauge", WORLD, "The longest wait in sight, if a rank waits.")
TIMEOUT_USED = Metric(
    "fr_world_timeout_used_ratio",
    "gauge",
    WORLD,
    "The most of its timeout that a live, waiting rank in sight has used. One that is not known counts as 600 s.",
)
WAITERS = Metric(
    "fr_world_waiting_ranks",
    "gauge",
    (*WORLD, "group", "op"),
    "Ranks in sight that have waited --stall-after in this op, for the 64 ops and groups with the most. "
    "Ranks that a hub has folded count under an empty group and op.",
)
STILL = Metric(
    "fr_rank_still_seconds",
    "gauge",
    (*RANK, "state"),
    "Time without progress, for the 64 ranks that have longest stood still and waited in nothing that is recorded.",
)
PROGRESS = Metric(
    "fr_world_completed_sequence",
    "gauge",
    (*WORLD, "description"),
    "The collective up to which every rank in sight has finished all in its groups of this kind. Not from a hub.",
)

_MOST = 64
_DEFAULT_TIMEOUT_SECONDS = 600.0  # NCCL's


def collect_job(job: WorldStatus) -> Iterator[Sample]:
    world, activity = (job.name, job.label), job.verdict.activity
    for doing, count in Counter(activity.values()).items():
        yield RANKS((*world, doing.value), count)

    timed = [rank for rank in job.world.ranks.values() if math.isfinite(rank.idle_seconds)]
    if waiting := [rank for rank in timed if activity[rank.rank] is Activity.WAITING]:
        yield LONGEST_WAIT(world, max(rank.idle_seconds for rank in waiting))
        if job.live:
            used = max(rank.idle_seconds / (rank.timeout or _DEFAULT_TIMEOUT_SECONDS) for rank in waiting)
            yield TIMEOUT_USED(world, min(used, 1.0))
    still = (rank for rank in timed if activity[rank.rank] not in (Activity.RUNNING, Activity.WAITING))
    for rank in heapq.nlargest(_MOST, still, key=lambda rank: rank.idle_seconds):
        yield STILL((*world, str(rank.rank), activity[rank.rank].value), rank.idle_seconds)

    waiters: Counter[tuple[str, str]] = Counter()
    for wait in job.verdict.waits:
        waiters[wait.group, wait.op] += len(wait.waiters)
    if folded := sum(rank.folded for rank in waiting):
        waiters["", ""] = folded
    yield from (WAITERS((*world, *call), count) for call, count in waiters.most_common(_MOST))
    if not job.relayed:  # a hub fetches no positions while a job advances
        yield from (PROGRESS((*world, kind), sequence) for kind, sequence in _least_completed(job).items())


def _least_completed(job: WorldStatus) -> dict[str, int]:
    least: dict[str, int] = {}
    for rank in job.world.ranks.values():
        for label, position in rank.positions.items():
            if position.completed is not None:
                kind = job.world.groups[label].description
                least[kind] = min(least.get(kind, position.completed), position.completed)
    return least
