"""Gives each culprit its line and kind, and decides when a world is due to page and to be acted on."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fr_exporter.analysis.causes import CAUSES
from fr_exporter.analysis.duration import holds_nobody_up
from fr_exporter.analysis.evaluation import evaluates_alone
from fr_exporter.analysis.policy import Policy
from fr_exporter.analysis.proof import awaits_own_thread, slow_work
from fr_exporter.model.frames import own_frame
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Activity, Cause, Culprit, Kind, Reason, State, Verdict
from fr_exporter.model.world import World

KnownPauses = Mapping[str, float]  # the lines at which the job has stood still and resumed, each with its longest time

# "CUDA out of memory" is the script's own doing, and matches none of these.
_DEVICE_ERROR = re.compile(
    r"(CUDA|CUDA driver|cuDNN|HIP|unhandled cuda) error|CU(BLAS|DNN)_STATUS|AcceleratorError|\b(ECC|Xid|NVLink)\b"
)
_ADVICE = {  # where the kind says more than the cause
    Kind.EXCEPTION: "Read its traceback, at the end of its log.",
    Kind.DEVICE_ERROR: "Look for Xid and ECC errors on its node, with `dmesg | grep Xid` and `nvidia-smi`.",
}


class GracePeriod(NamedTuple):
    kind: Kind
    seconds: float


class _Followed(NamedTuple):
    """One culprit, as of the last look."""

    culprit: Culprit
    stack_seen_at: float
    allowance: GracePeriod | None  # a longer one that it has earned


@dataclass(frozen=True, slots=True)
class Paging:
    """What is remembered of one hang."""

    culprits: Mapping[tuple[int, Cause], _Followed] = field(default_factory=dict)
    slow_work_seen_at: float = -math.inf  # on any rank
    named_at: float = -math.inf  # when it last had a culprit
    due: bool = False


def assess(
    paging: Paging, world: World, verdict: Verdict, policy: Policy, pauses: KnownPauses
) -> tuple[Paging, Verdict]:
    hang = verdict.hang
    if hang is None:
        wrong = (_described(c, _stack(c, world.ranks[c.rank]), Kind.WRONG_RESULT) for c in verdict.culprits)
        return Paging(), replace(verdict, culprits=tuple(wrong)) if verdict.culprits else verdict
    followed = {
        (c.rank, c.cause): _follow(paging.culprits.get((c.rank, c.cause)), c, world, verdict, policy, pauses)
        for c in verdict.culprits
    }
    culprits = tuple(own.culprit for own in followed.values())
    seen_at = hang.seen if any(map(slow_work, world.ranks.values())) else paging.slow_work_seen_at
    # Saving is many calls, and a rank between two of them is still at it.
    at_slow_work = not world.ended_at and hang.seen - seen_at < policy.hang_allowance(hang.timeout)
    blamed = [culprit for culprit in culprits if culprit.kind is not Kind.WRONG_RESULT]
    paused = Activity.PAUSED in verdict.activity.values()
    if blamed:
        due = any(culprit.pages for culprit in blamed)
    else:
        # When a culprit resumes, its peers are seen to wait a moment longer.
        settled = hang.seen - paging.named_at >= policy.stall_after or hang.wait_failed
        due = not paused and (paging.due or (settled and _is_due_with_no_culprit(world, verdict, policy, at_slow_work)))

    notify, act = due, not blamed or any(_may_be_acted_on(c, world, verdict, policy) for c in blamed if c.pages)
    if policy.act_after is not None and verdict.state is not State.STANDSTILL:
        notify = act = hang.seen - hang.began - (hang.waited - hang.stood) >= policy.act_after
    may_be_saving = at_slow_work or any(awaits_own_thread(world.ranks[culprit.rank]) for culprit in blamed)
    spared = may_be_saving and hang.seen - hang.began < policy.page_slow_after
    copied = not world.watched and hang.seen - hang.began - hang.waited > policy.old_dumps
    notify = notify and not (paused or copied)
    act = (
        act and notify and bool(blamed or verdict.vanished_node) and not spared and len(verdict.lost) < len(world.ranks)
    )
    launchers_turn = hang.failed_at is not None and hang.seen - hang.failed_at < policy.launchers_turn
    end = act and bool(blamed) and world.watched and not (world.ended_at or launchers_turn)
    verdict = replace(verdict, culprits=culprits, due=due, notify=notify, act=act, end=end, spared=spared)
    return Paging(followed, seen_at, hang.seen if blamed else paging.named_at, due), verdict


def _is_due_with_no_culprit(world: World, verdict: Verdict, policy: Policy, at_slow_work: bool) -> bool:
    hang = verdict.hang
    assert hang
    if verdict.state not in (State.DESYNC, State.STALLED):
        return hang.waited >= policy.page_slow_after
    suspects = [world.ranks.get(number) for number in verdict.suspects]
    all_raised = bool(suspects) and all(rank and rank.end and _death(rank) is Kind.EXCEPTION for rank in suspects)
    others_advance = not verdict.waits and Activity.RUNNING in verdict.activity.values()
    nobody_is_blocked = {doubt.code for doubt in verdict.doubts} == {Reason.NOT_AWAITED}
    allowance = policy.slow_allowance if at_slow_work or others_advance or nobody_is_blocked else policy.hang_allowance
    return (hang.wait_failed and not all_raised) or hang.waited >= allowance(hang.timeout)


def _may_be_acted_on(culprit: Culprit, world: World, verdict: Verdict, policy: Policy) -> bool:
    """An urgent culprit pages at once. But only the proof that the job cannot resume shortens the wait to act."""
    hang, row = verdict.hang, CAUSES[culprit.cause]
    assert hang
    early = row.urgent(world, verdict, culprit) and not row.cannot_resume(world, verdict, culprit)
    return not early or hang.wait_failed or hang.waited >= policy.hang_allowance(hang.timeout)


def _follow(
    before: _Followed | None, culprit: Culprit, world: World, verdict: Verdict, policy: Policy, pauses: KnownPauses
) -> _Followed:
    hang, rank, row = verdict.hang, world.ranks[culprit.rank], CAUSES[culprit.cause]
    assert hang
    stack, seen_at = _stack(culprit, rank), hang.seen
    culprit = now = replace(culprit, stack=stack, worker_stack=_worker_stack(rank) if stack is rank.stack else None)
    # A rank that resumes passes other lines before its peers are released, so it keeps its line for a while.
    moved = before and before.culprit.stack and _place(now) != _place(before.culprit)
    moved = moved and not now.worker_stack
    if before and moved and (rank.end or hang.seen - before.stack_seen_at < policy.stall_after):
        stack, seen_at = before.culprit.stack, before.stack_seen_at
        culprit = replace(culprit, worker_stack=before.culprit.worker_stack)
    usual, earned = policy.hang_allowance(hang.timeout), before.allowance if before else None
    if holds_nobody_up(verdict, culprit):
        return _Followed(_described(culprit, stack, Kind.WRONG_RESULT), seen_at, None)
    if before and before.culprit.pages:
        return _Followed(_described(culprit, stack, before.culprit.kind, before.culprit.due_at, True), seen_at, None)
    if culprit.cause is Cause.DEAD:
        kind = Kind.HANG if _death(rank) is Kind.EXCEPTION and hang.waited >= usual else _death(rank)
        return _Followed(_described(culprit, stack, kind, hang.began, True), seen_at, None)
    if row.cannot_resume(world, verdict, culprit) or row.urgent(world, verdict, culprit):
        return _Followed(_described(culprit, stack, Kind.HANG, hang.seen, True), seen_at, None)

    if longer := _longer_allowance(now, world, verdict, policy, pauses):
        earned = GracePeriod(longer.kind, min(longer.seconds, hang.stood + usual))  # it lapses once the rank has left
    kind, seconds = earned or (Kind.HANG, usual)
    full = longer.seconds if longer else seconds
    left = min(full - hang.stood, max(full, policy.last_page_fraction * hang.timeout) - hang.waited)
    due = left <= 0 or hang.wait_failed
    kind = Kind.HANG if due and not longer else kind
    return _Followed(_described(culprit, stack, kind, hang.seen + (0.0 if due else left), due), seen_at, earned)


def _described(
    culprit: Culprit, stack: tuple[Frame, ...], kind: Kind, due_at: float | None = None, due: bool = False
) -> Culprit:
    advice = _ADVICE.get(kind, CAUSES[culprit.cause].advice)
    return replace(culprit, stack=stack, kind=kind, due_at=due_at, due=due, advice=advice)


def _stack(culprit: Culprit, rank: Rank) -> tuple[Frame, ...]:
    """A CPU runs on after a call to a GPU, so the call's own stack says more than the rank's, where there is one."""
    if culprit.cause is Cause.DEAD:
        return rank.end.frames if rank.end else ()
    if culprit.cause is Cause.MISMATCH and (site := rank.call_site(culprit.group, culprit.sequence)):
        return site
    return (rank.stack or rank.last_call) if CAUSES[culprit.cause].on_the_cpu else (rank.last_call or rank.stack)


def _worker_stack(rank: Rank) -> tuple[Frame, ...] | None:
    outside = rank.probe.outside if rank.probe else None
    return outside.of_the_work if outside and outside.of_worker else None


def _place(culprit: Culprit) -> object:
    return own_frame(culprit.stack), culprit.where


def _longer_allowance(
    culprit: Culprit, world: World, verdict: Verdict, policy: Policy, pauses: KnownPauses
) -> GracePeriod | None:
    rank, hang = world.ranks[culprit.rank], verdict.hang
    assert hang
    slow = policy.slow_allowance(hang.timeout)
    if culprit.late_for:
        return GracePeriod(Kind.LATE_START, slow)
    if kind := slow_work(rank):
        return GracePeriod(kind, slow)
    waiting = (world.ranks[number] for number in verdict.waiting if number in world.ranks)
    if culprit.cause is Cause.ABSENT and not rank.end and evaluates_alone(rank, waiting):
        return GracePeriod(Kind.EVALUATION, slow)
    if longest := pauses.get(culprit.pause_key):
        # Not all of `slow`: a loader that once took 15 s is also where most hangs are.
        usual = policy.hang_allowance(hang.timeout)
        return GracePeriod(Kind.KNOWN_PAUSE, min(slow, max(2 * usual, policy.known_pause_factor * longest)))
    return None


def _death(rank: Rank) -> Kind:
    if rank.end and _DEVICE_ERROR.search(rank.end.detail):
        return Kind.DEVICE_ERROR
    return Kind.EXCEPTION if rank.end and rank.end.how is Ending.CRASHED else Kind.KILLED
