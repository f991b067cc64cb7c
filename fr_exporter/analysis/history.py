"""Follows a live world over time. A verdict ends with progress, and never because its evidence has gone."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from fr_exporter.analysis.causes import CAUSES
from fr_exporter.analysis.endings import before_the_failure, first_failure
from fr_exporter.analysis.policy import Policy
from fr_exporter.analysis.proof import proved
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.model.verdict import ADVANCING, Activity, Culprit, Doubt, State, Verdict
from fr_exporter.model.world import World

_STUCK = (Activity.IDLE, Activity.SILENT)


class Assessment(NamedTuple):
    """A verdict with the world that it was given on, since it refers to that world's groups, ranks and calls."""

    world: World
    verdict: Verdict


class Phase(Enum):
    RUNNING = "running"
    STALLED = "stalled"  # ranks wait, and no culprit is known
    HUNG = "hung"  # a culprit is known
    FAILING = "failing"  # the wait has timed out, so what ranks do now says nothing of its cause
    ENDED = "ended"  # a rank has ended without a clean exit


@dataclass(frozen=True, slots=True)
class WorldHistory:
    phase: Phase = Phase.RUNNING
    hang: Assessment | None = None  # the last that showed the world stalled or hung
    seen_at: float = 0.0  # when that last was so
    eased: bool = False  # a later look has shown no sign of it
    timed_out_at: float | None = None


def follow(history: WorldHistory, fresh: Assessment, policy: Policy, now: float) -> tuple[WorldHistory, Assessment]:
    """`fresh` is the verdict on this moment alone. Returns the one to show."""
    now = max(now, history.seen_at)  # a world with no rank in sight has no time of its own
    if history.hang and history.timed_out_at is None and _timed_out(history.hang, fresh.world, policy):
        history = replace(history, phase=Phase.FAILING, timed_out_at=now)
    if history.timed_out_at is not None and _has_recovered(history, fresh, policy, now):
        history = WorldHistory()
    if (failed_at := first_failure(fresh.world)) is not None:
        return _after_a_failure(history, fresh, failed_at, policy, now)
    if history.hang and (history.phase is Phase.FAILING or _still_holds(history.hang, fresh)):
        return _hold(replace(history, seen_at=now, eased=False), history.hang, fresh, now)
    return _remember(history, fresh, policy, now), fresh


def _remember(history: WorldHistory, fresh: Assessment, policy: Policy, now: float) -> WorldHistory:
    """A failure releases the ranks that wait, and its news can come a look later. So a hang is kept for a moment."""
    hang, verdict = history.hang, fresh.verdict
    recent = hang and hang.verdict.culprits and now - history.seen_at <= policy.aftermath
    if hang and recent and not verdict.culprits and not _culprits_run(hang, fresh):
        return replace(history, eased=True)
    if verdict.state in (State.DESYNC, State.STALLED) or _is_long_standstill(verdict, policy):
        phase = Phase.HUNG if verdict.culprits else Phase.STALLED
        return WorldHistory(phase, fresh, now)
    return WorldHistory()


def _is_long_standstill(verdict: Verdict, policy: Policy) -> bool:
    return verdict.standstill is not None and verdict.standstill.seconds >= policy.page_slow_after


def _still_holds(hang: Assessment, fresh: Assessment) -> bool:
    """The fresh verdict lacks something only because ranks have gone out of sight, or have given up waiting."""
    ranks, culprits = fresh.world.ranks, hang.verdict.culprits
    if any(isinstance(proved(culprit, ranks.get(culprit.rank)), Doubt) for culprit in culprits):
        return False
    if not hang.world.ranks.keys() <= ranks.keys() and not any(_have_moved(hang, fresh.world)):
        named = {culprit.rank for culprit in fresh.verdict.culprits}
        return not named >= {c.rank for c in culprits} if culprits else not (named or fresh.verdict.waiting)
    return (
        bool(culprits)
        and not fresh.verdict.culprits
        and all(_is_stuck(hang, fresh, culprit.rank) for culprit in culprits)
    )


def _is_stuck(hang: Assessment, fresh: Assessment, number: int) -> bool:
    stuck = hang.verdict.activity[number] in _STUCK and fresh.verdict.activity.get(number) in _STUCK
    return stuck and not _has_moved(hang.world.ranks[number], fresh.world.ranks[number])


def _has_moved(then: Rank, now: Rank) -> bool:
    """Idle time is measured with some jitter, so this asks for a move well into the time that the rank had stood."""
    return now.moved_at > max(then.moved_at + then.idle_seconds / 2, then.moved_at + 0.5)


def _involved(hang: Assessment) -> list[int]:
    verdict = hang.verdict
    still = verdict.standstill.ranks if verdict.standstill else ()
    return [*(culprit.rank for culprit in verdict.culprits), *verdict.waiting, *still] or [*verdict.suspects]


def _have_moved(hang: Assessment, world: World) -> list[bool]:
    """For each culprit and waiter that is in sight."""
    numbers = (number for number in _involved(hang) if number in world.ranks and number in hang.world.ranks)
    return [_has_moved(hang.world.ranks[number], world.ranks[number]) for number in numbers]


def _culprits_run(hang: Assessment, fresh: Assessment) -> bool:
    return all(fresh.verdict.activity.get(culprit.rank) in ADVANCING for culprit in hang.verdict.culprits)


def _timed_out(hang: Assessment, world: World, policy: Policy) -> bool:
    """A rank has left its wait, or ended in it, at about the end of its timeout."""
    for number, then in hang.world.ranks.items():
        now = world.ranks.get(number)
        if now and (now.end or _has_moved(then, now)) and (timeout := then.timeout):
            began = min([then.moved_at, *(p.called_at for p in then.pending.values() if p.called_at)])
            if (now.end.latest if now.end else now.moved_at) - began >= policy.nearly_timed_out * timeout:
                return True
    return False


def _has_recovered(history: WorldHistory, fresh: Assessment, policy: Policy, now: float) -> bool:
    """An abort releases the ranks that wait, but not one that is stuck on its CPU. If that one moved too, the wait
    ended by itself. Otherwise it takes progress that goes on for longer than failed calls can pass for it."""
    hang, since = history.hang, history.timed_out_at
    assert hang
    assert since is not None
    on_the_cpu = [CAUSES[c.cause].on_the_cpu and not hang.world.ranks[c.rank].unfinished for c in hang.verdict.culprits]
    if on_the_cpu and all(on_the_cpu) and now - since <= policy.sight_lag and _culprits_run(hang, fresh):
        return True
    on_device = any(hang.world.groups[wait.group].on_device for wait in hang.verdict.waits)
    after = since + (policy.aborted_calls_pass if on_device else policy.failed_calls_pass)
    ranks = [rank for number in _involved(hang) if (rank := fresh.world.ranks.get(number)) and not rank.end]
    return bool(ranks) and all(rank.moved_at >= after for rank in ranks)


def _after_a_failure(
    history: WorldHistory, fresh: Assessment, failed_at: float, policy: Policy, now: float
) -> tuple[WorldHistory, Assessment]:
    """A hang ends in a timeout or a kill, and the order in which ranks then end says nothing of its cause."""
    hang = history.hang
    if history.timed_out_at is None:
        if any(_runs(rank, now - failed_at - policy.aftermath) for rank in fresh.world.ranks.values()):
            return WorldHistory(Phase.ENDED), fresh  # the job goes on without it
        resumed = hang and history.eased and _moved_before(hang, fresh.world, failed_at)
        if hang is None or resumed or failed_at - history.seen_at > policy.aftermath:
            hang, history = _hang_before(fresh.world, failed_at, policy), WorldHistory(seen_at=failed_at)
    hang = hang and _without_those_that_gave_up(hang, fresh.world, failed_at)
    history = replace(history, phase=Phase.ENDED, hang=hang, eased=False)
    tells_more = fresh.verdict.state in (State.DESYNC, State.STALLED) and history.timed_out_at is None
    if hang is None or (tells_more and not hang.verdict.culprits):
        return history, fresh
    activity = {n: Activity.FAILED if a is Activity.DEAD else a for n, a in fresh.verdict.activity.items()}
    return _hold(history, hang, fresh._replace(verdict=replace(fresh.verdict, activity=activity)), now)


def _runs(rank: Rank, within: float) -> bool:
    heard = rank.probe is not None and rank.probe.silent_seconds < 1.0
    return heard and rank.end is None and rank.idle_seconds < min(within, 1.0)


def _moved_before(hang: Assessment, world: World, failed_at: float) -> bool:
    """The news that a culprit had resumed came together with that of the failure."""
    pairs = ((hang.world.ranks[c.rank], world.ranks.get(c.rank)) for c in hang.verdict.culprits)
    return any(now and _has_moved(then, now) and now.moved_at < failed_at for then, now in pairs)


def _hang_before(world: World, failed_at: float, policy: Policy) -> Assessment | None:
    """The hang that preceded a failure, for an exporter that started too late to see it."""
    world = before_the_failure(world)
    verdict, stalled_by = judge(world, policy), failed_at - policy.stall_after
    lasted = any(wait.since <= stalled_by for wait in verdict.waits)
    stuck_by_then = all(world.ranks[culprit.rank].moved_at <= stalled_by for culprit in verdict.culprits)
    return Assessment(world, verdict) if verdict.culprits and lasted and stuck_by_then else None


def _without_those_that_gave_up(hang: Assessment, world: World, failed_at: float) -> Assessment:
    """A rank that was the first to fail, and of another library's timeout, was waiting all along."""

    def gave_up(culprit: Culprit) -> bool:
        rank = world.ranks.get(culprit.rank)
        if rank is None or rank.end is None or not CAUSES[culprit.cause].on_the_cpu:
            return False
        first = rank.end.how is Ending.LOST_PEER and rank.end.latest <= failed_at
        return first and not _has_moved(hang.world.ranks[culprit.rank], rank)

    verdict = hang.verdict
    if not (waiters := {culprit.rank for culprit in verdict.culprits if gave_up(culprit)}):
        return hang
    culprits = tuple(culprit for culprit in verdict.culprits if culprit.rank not in waiters)
    state, waiting = verdict.state if culprits else State.STALLED, tuple(sorted({*verdict.waiting, *waiters}))
    return hang._replace(verdict=replace(verdict, state=state, culprits=culprits, waiting=waiting))


def _hold(history: WorldHistory, hang: Assessment, fresh: Assessment, now: float) -> tuple[WorldHistory, Assessment]:
    """The waits grow longer for as long as some rank in sight is seen to stay in the hang."""
    then, ranks = hang.world.ranks, fresh.world.ranks
    seen = (number for number in _involved(hang) if number in then and number in ranks)
    if any(not ranks[number].end and not _has_moved(then[number], ranks[number]) for number in seen):
        waits = tuple(replace(wait, seconds=max(wait.seconds, now - wait.since)) for wait in hang.verdict.waits)
        hang = hang._replace(verdict=replace(hang.verdict, waits=waits))
    return replace(history, hang=hang), held(hang, fresh)


def held(hang: Assessment, fresh: Assessment) -> Assessment:
    """The earlier verdict with its calls and stacks, updated with each process's present state and idle time."""
    ranks, activity = dict(hang.world.ranks), dict(hang.verdict.activity)
    for number in ranks.keys() & fresh.world.ranks.keys():
        now = fresh.world.ranks[number]
        ranks[number] = replace(
            ranks[number], seen_at=now.seen_at, idle_seconds=now.idle_seconds, sight=now.sight, probe=now.probe
        )
        activity[number] = fresh.verdict.activity[number]
    world = replace(hang.world, ranks=ranks, set_aside={**hang.world.set_aside, **fresh.world.set_aside})
    return Assessment(world, replace(hang.verdict, activity=activity, lost=frozenset(ranks - fresh.world.ranks.keys())))


def unobserved(world: World, why: str, last: Assessment | None) -> Assessment:
    """For a world that the exporter has stopped following. A hang stays as last seen, and all else is unknown."""
    nothing = Assessment(World(world.size, {}, {}, world.coverage), Verdict(State.NO_DATA, blind=why))
    if last is None or last.verdict.state not in (State.DESYNC, State.STALLED):
        return nothing
    kept = held(last, nothing) if last.world.watched else last
    return kept._replace(verdict=replace(kept.verdict, act=False, end=False))
