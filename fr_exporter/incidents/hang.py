"""What one verdict says of a hang as a whole."""

import math
from dataclasses import dataclass

from fr_exporter.model.gpu import Queue
from fr_exporter.model.rank import Ending
from fr_exporter.model.snapshot import Job
from fr_exporter.model.verdict import Activity, Cause, Culprit, State

DEFAULT_TIMEOUT = 600.0  # NCCL's, for a wait whose own is not known
_DUMPS_SETTLE_SECONDS = 60.0  # a dying job's dumps arrive one by one


@dataclass(frozen=True, slots=True)
class Hang:
    began: float
    dated: bool  # False where nothing says when it began, so that `began` is only the latest it can have
    seen: float  # the latest moment at which it is known to have gone on
    waited: float  # the longest wait, which stops growing when the ranks fall
    stood: float  # the part of that since its culprits last moved, or came back from a declared pause
    timeout: float
    over: bool  # nothing is left of the world
    fell_at: float | None  # when the first rank ended without a clean exit
    failed: bool  # the wait itself has ended in an error
    paused: bool  # some rank has declared a pause


def hang_of(job: Job, now: float) -> Hang | None:
    verdict, ranks = job.verdict, job.world.ranks
    if verdict.state not in (State.DESYNC, State.STALLED) or not ranks or _only_a_wrong_result(job):
        return None
    falls = [rank.end for rank in ranks.values() if rank.end and rank.end.how is not Ending.CLEAN]
    first_fall = min(falls, key=lambda end: end.latest, default=None)
    lost_at = min((end.latest for end in falls if end.how is Ending.LOST_PEER), default=math.inf)
    cancelled_at = min((end.latest for end in falls if end.how is Ending.TERMINATED), default=math.inf)
    seen, over = _last_seen(job, now)
    waits = _waits(job)
    beginnings = [since for since, _ in waits] + ([first_fall.latest] if first_fall else [])
    waiters = (ranks[number] for number in verdict.waiting if number in ranks)
    waited = max((seconds for _, seconds in waits), default=0.0)
    return Hang(
        began=min([seen, *beginnings]),
        dated=bool(beginnings),
        seen=seen,
        waited=waited,
        stood=min(waited, seen - _moved_at(job)),
        timeout=min(filter(None, (rank.timeout for rank in waiters)), default=DEFAULT_TIMEOUT),
        over=over,
        fell_at=first_fall.latest if first_fall else None,
        failed=lost_at < cancelled_at or any(wait.retired for wait in verdict.waits),
        paused=Activity.PAUSED in verdict.activity.values(),
    )


def ended_at(job: Job) -> float | None:
    """When the last rank in sight ended, if all have."""
    ends = [rank.end for rank in job.world.ranks.values()]
    return max((end.latest for end in ends if end), default=None) if all(ends) else None


def holds_nobody_up(job: Job, culprit: Culprit) -> bool:
    return culprit.cause is Cause.MISMATCH and any(
        (mismatch.group, mismatch.sequence, mismatch.blocking) == (culprit.group, culprit.sequence, False)
        for mismatch in job.verdict.mismatches
    )


def may_resume(job: Job, culprit: Culprit) -> bool:
    """A GPU that has not reached a collective may be hung, or only have much work ahead of it."""
    rank = job.world.ranks.get(culprit.rank)
    if culprit.cause is Cause.FROZEN:
        return bool(rank and rank.gpu and rank.gpu.queue in (Queue.BEFORE, Queue.STUCK))
    return culprit.cause in (Cause.ABSENT, Cause.UNRESPONSIVE)


def _moved_at(job: Job) -> float:
    """Of the culprit that has stood still for longest. Only a rank that is being watched can tell."""
    ranks = [job.world.ranks.get(culprit.rank) for culprit in job.verdict.culprits]
    moments = (rank.seen_at - rank.idle_seconds if rank and rank.sight.watched else -math.inf for rank in ranks)
    return min(moments, default=-math.inf)


def _only_a_wrong_result(job: Job) -> bool:
    verdict = job.verdict
    finished = bool(verdict.mismatches) and not any(mismatch.blocking for mismatch in verdict.mismatches)
    return finished and not verdict.waiting and all(holds_nobody_up(job, culprit) for culprit in verdict.culprits)


def _last_seen(job: Job, now: float) -> tuple[float, bool]:
    if job.live:
        end = ended_at(job)
        return (now, False) if end is None else (end, True)
    written = max(rank.seen_at for rank in job.world.ranks.values())
    return written, now - written >= _DUMPS_SETTLE_SECONDS


def _waits(job: Job) -> list[tuple[float, float]]:
    """Since when, and for how long. Ranks can also wait in no collective, as in a gloo receive or the store."""
    verdict, ranks = job.verdict, job.world.ranks
    waits = [(wait.since, wait.seconds) for wait in verdict.waits]
    if not waits and (standstill := verdict.standstill):
        waits = [(max(rank.seen_at for rank in ranks.values()) - standstill.seconds, standstill.seconds)]
    if not waits:
        waiters = (ranks[number] for number in verdict.waiting if number in ranks)
        waits = [(rank.seen_at - rank.idle_seconds, rank.idle_seconds) for rank in waiters]
    return [(since, seconds) for since, seconds in waits if math.isfinite(since)]
