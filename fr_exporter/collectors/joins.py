"""What the rules need to join several exporters' views of one world.

Prometheus pays for every series that a rule reads, at every evaluation. So these are reduced here, and those by rank
or group exist only while ranks stand still and their peers are out of sight.
"""

import math
from collections import Counter
from collections.abc import Iterator

from fr_exporter.collectors.metric import RANK, WORLD, Metric, Sample
from fr_exporter.model.rank import Rank
from fr_exporter.model.snapshot import Job
from fr_exporter.model.trace import EntryState
from fr_exporter.model.verdict import Activity

RANKS = Metric("fr_world_ranks", "gauge", (*WORLD, "state"), "Ranks in sight, by what they are doing.")
STILL_SINCE = Metric(
    "fr_world_first_stop_timestamp_seconds",
    "gauge",
    WORLD,
    "The earliest that a rank in sight last made progress, those that exited cleanly aside.",
)
LAST_STOP = Metric(
    "fr_world_last_stop_timestamp_seconds",
    "gauge",
    WORLD,
    "The latest that a rank which stands still, or any rank in a dump, made progress.",
)
LONGEST_WAIT = Metric("fr_world_longest_wait_seconds", "gauge", WORLD, "The longest wait in sight, if a rank waits.")
TIMEOUT_USED = Metric(
    "fr_world_timeout_used_ratio", "gauge", WORLD, "The most of its timeout that a waiting rank in sight has used."
)
DUMPED = Metric("fr_rank_dump_timestamp_seconds", "gauge", RANK, "When the rank's dump was written.")
RESTING = Metric(
    "fr_collective_resting_sequence",
    "gauge",
    (*RANK, "group", "basis"),
    "For an idle, silent or exited rank, the last collective it called in each group with members out of sight. "
    "`basis` is `counter` where a dump has no entry of the group, so that the number may count sends and receives.",
)
CONFIRMED = Metric(
    "fr_group_confirmed_sequence",
    "gauge",
    (*WORLD, "group", "basis"),
    "The last collective that a rank which stands still has finished, not by an abort, where members are out of sight.",
)
TRANSFERS = Metric(
    "fr_group_transfers_info", "gauge", (*WORLD, "group"), "1 where dumps show sends or receives in such a group."
)
FINISHED = Metric(
    "fr_collective_finished_sequence",
    "gauge",
    (*RANK, "group", "signature"),
    "For a rank that stands still, its last finished collective in the two groups with members out of sight that it "
    "used last. A rank can finish a wrong call and leave its peers in the right one.",
)
LEFT_IN = Metric(
    "fr_collective_last_unfinished_sequence",
    "gauge",
    (*RANK, "group"),
    "For a silent or ended rank, the oldest collective it was last seen not to have finished; 0 for a send or receive.",
)

_MAY_BE_ABSENT = (Activity.IDLE, Activity.SILENT, Activity.EXITED)
_OUT_OF_TOUCH = (Activity.SILENT, Activity.EXITED, Activity.FAILED, Activity.DEAD)
_FINISHED_GROUPS = 2
_FINISHED_ROWS = 256


def collect_job(job: Job) -> Iterator[Sample]:
    yield from _summaries(job)
    if job.relayed:
        return
    still = [rank for n, rank in job.world.ranks.items() if job.verdict.activity[n] is not Activity.RUNNING]
    shared = {label for label in job.world.groups if still and _reaches_out(job, label)}
    if shared:  # whether a silent rank still waits depends on its groups in sight too
        shared |= {
            label for rank in still if job.verdict.activity[rank.rank] is Activity.SILENT for label in rank.pending
        }
    confirmed: dict[tuple[str, str], int] = {}
    for rank in still:
        who, activity = (job.name, job.label, str(rank.rank)), job.verdict.activity[rank.rank]
        for label, position in rank.positions.items():
            if label in shared:
                finished = position.confirmed if job.world.groups[label].on_device else position.completed or 0
                basis = "" if job.live or (rank.trace and label in rank.trace.labels) else "counter"
                confirmed[label, basis] = max(confirmed.get((label, basis), 0), finished)
                if activity in _MAY_BE_ABSENT:
                    yield RESTING((*who, label, basis), position.enqueued)
        for label, (sequence, signature) in _last_finished(rank, shared).items():
            yield FINISHED((*who, label, signature), sequence)
        if activity in _OUT_OF_TOUCH:
            left = {t.group: 0 for t in rank.transfers} | {g: pending.sequence for g, pending in rank.pending.items()}
            yield from (LEFT_IN((*who, label), sequence) for label, sequence in left.items())
    yield from (CONFIRMED((job.name, job.label, *key), sequence) for key, sequence in confirmed.items() if sequence)
    if shared and not job.live:
        traces = [rank.trace for rank in job.world.ranks.values() if rank.trace]
        used = {t.labels[index] for t in traces for index in set(t.group[t.sequence == 0].tolist())}
        yield from (TRANSFERS((job.name, job.label, label), 1) for label in sorted(used & shared))


def _summaries(job: Job) -> Iterator[Sample]:
    world, activity, live = (job.name, job.label), job.verdict.activity, job.live
    for doing, count in Counter(activity.values()).items():
        yield RANKS((*world, doing.value), count)
    moved = {n: r.seen_at - r.idle_seconds for n, r in job.world.ranks.items() if math.isfinite(r.idle_seconds)}
    if times := [at for number, at in moved.items() if activity[number] is not Activity.EXITED]:
        yield STILL_SINCE(world, min(times))
    if times := [at for number, at in moved.items() if not live or activity[number] is not Activity.RUNNING]:
        yield LAST_STOP(world, max(times))
    waiting = [job.world.ranks[number] for number in moved if activity[number] is Activity.WAITING]
    if waiting:
        yield LONGEST_WAIT(world, max(rank.idle_seconds for rank in waiting))
    if used := [rank.idle_seconds / timeout for rank in waiting if (timeout := rank.timeout)]:
        yield TIMEOUT_USED(world, min(max(used), 1.0))
    if not live:
        yield from (DUMPED((*world, str(number)), rank.seen_at) for number, rank in job.world.ranks.items())


def _reaches_out(job: Job, label: str) -> bool:
    world, group = job.world, job.world.groups[label]
    if not job.live and not group.on_device:  # gloo's dumps do not say who the members are
        return True
    members = group.members or ()
    return len(members) > len(world.ranks) or any(number not in world.ranks for number in members)


def _last_finished(rank: Rank, groups: set[str]) -> dict[str, tuple[int, str]]:
    found: dict[str, tuple[int, str]] = {}
    if (trace := rank.trace) is None or not groups:
        return found
    (rows,) = ((trace.state == EntryState.FINISHED) & (trace.sequence > 0)).nonzero()
    for row in reversed(rows[-_FINISHED_ROWS:].tolist()):
        if (label := trace.labels[trace.group[row]]) in groups and label not in found:
            found[label] = (int(trace.sequence[row]), str(trace.calls[trace.call[row]].signature))
            if len(found) == _FINISHED_GROUPS:
                break
    return found
