"""Works out since when a world has been held up, and whether its wait has failed."""

import math

from fr_exporter.analysis.policy import Policy
from fr_exporter.model.rank import Ending
from fr_exporter.model.verdict import Cause, Culprit, Hang, Reason, State, Verdict
from fr_exporter.model.world import World


def hang_of(
    world: World, verdict: Verdict, policy: Policy, now: float, *, timed_out: bool, unblocked_at: float = -math.inf
) -> Hang | None:
    """`unblocked_at` is when `nobody_is_blocked` last held."""
    ranks = world.ranks
    held_up = verdict.state in (State.DESYNC, State.STALLED) and not _only_a_wrong_result(verdict)
    if not ranks or not (held_up or verdict.standstill):
        return None
    failures = [rank.end for rank in ranks.values() if rank.end and rank.end.how is not Ending.CLEAN]
    failed_at = min((end.latest for end in failures), default=None)
    lost_at = min((end.latest for end in failures if end.how is Ending.LOST_PEER), default=math.inf)
    cancelled_at = min((end.latest for end in failures if end.how is Ending.TERMINATED), default=math.inf)
    seen, waits = _last_seen(world, verdict, now), _waits(world, verdict)
    beginnings = [since for since, _ in waits] + ([] if failed_at is None else [failed_at])
    timeouts = (ranks[number].timeout for number in verdict.waiting or verdict.suspects if number in ranks)
    waited = max((seconds for _, seconds in waits), default=0.0)
    stands_since = max(_moved_at(world, verdict), unblocked_at) if verdict.culprits else -math.inf
    return Hang(
        began=min([seen, *beginnings]),
        dated=bool(beginnings),
        seen=seen,
        waited=waited,
        stood=min(waited, seen - stands_since),
        timeout=min(filter(None, timeouts), default=policy.default_timeout),
        failed_at=failed_at,
        wait_failed=timed_out or lost_at < cancelled_at or any(wait.retired for wait in verdict.waits),
    )


def nobody_is_blocked(verdict: Verdict) -> bool:
    """The unfinished calls were made asynchronously, and their callers are at other work."""
    return not verdict.culprits and {doubt.code for doubt in verdict.doubts} == {Reason.NOT_AWAITED}


def holds_nobody_up(verdict: Verdict, culprit: Culprit) -> bool:
    return culprit.cause is Cause.MISMATCH and any(
        (mismatch.group, mismatch.sequence, mismatch.blocking) == (culprit.group, culprit.sequence, False)
        for mismatch in verdict.mismatches
    )


def _only_a_wrong_result(verdict: Verdict) -> bool:
    finished = bool(verdict.mismatches) and not any(mismatch.blocking for mismatch in verdict.mismatches)
    return finished and not verdict.waiting and all(holds_nobody_up(verdict, culprit) for culprit in verdict.culprits)


def _moved_at(world: World, verdict: Verdict) -> float:
    """When the culprit that has stood still for longest last moved. Only a watched rank can tell."""
    ranks = (world.ranks[culprit.rank] for culprit in verdict.culprits)
    return min((rank.moved_at if rank.sight.watched else -math.inf for rank in ranks), default=-math.inf)


def _last_seen(world: World, verdict: Verdict, now: float) -> float:
    if world.watched and len(verdict.lost) < len(world.ranks):
        return world.ended_at or now
    return max(rank.seen_at for rank in world.ranks.values())


def _waits(world: World, verdict: Verdict) -> list[tuple[float, float]]:
    """The start and length of each wait. Ranks can also wait in no collective, as in a gloo receive or the store."""
    waits = [(wait.since, wait.seconds) for wait in verdict.waits]
    if not waits and (standstill := verdict.standstill):
        waits = [(max(rank.seen_at for rank in world.ranks.values()) - standstill.seconds, standstill.seconds)]
    if not waits:
        waiters = (world.ranks[number] for number in verdict.waiting if number in world.ranks)
        waits = [(rank.moved_at, rank.idle_seconds) for rank in waiters]
    return [(since, seconds) for since, seconds in waits if math.isfinite(since)]
