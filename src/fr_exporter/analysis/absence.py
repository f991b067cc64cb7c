"""Ranks that peers wait on, and that wait in nothing themselves."""

from collections.abc import Iterator, Mapping

from fr_exporter.analysis.waits import describe, find_waits
from fr_exporter.model.rank import Rank
from fr_exporter.model.verdict import Activity, Cause, Culprit, Doubt, Wait
from fr_exporter.model.world import World

_CLOCK_SLACK = 2.0
_TOO_EARLY = "its dump was written too early to show that it was stuck"


def blame_awaited(
    world: World, activity: Mapping[int, Activity], waits: list[Wait], outdated: set[int], stall_after: float
) -> Iterator[Culprit | Doubt]:
    waiters = {number for wait in waits for number in wait.waiters}
    judged = set(waiters)
    for wait in waits:
        what = describe(world, wait.group, wait.sequence, wait.op)
        for number in set(wait.awaited) - judged:
            judged.add(number)
            rank, doing = world.ranks[number], activity[number]
            if doing is Activity.SILENT and wait.retired:  # its last counters may just be a call behind
                continue
            if doing is Activity.SILENT:
                yield _blame_silence(world, rank, wait, what)
            elif number in outdated:
                yield Doubt((number,), _TOO_EARLY)
            elif finding := _blame_absence(world, rank, doing, wait, waits, stall_after):
                yield finding
        for number in set(wait.uncertain) - waiters:
            if activity[number] is Activity.SILENT:
                yield _blame_silence(world, world.ranks[number], wait, what)
            elif activity[number] in (Activity.IDLE, Activity.BLOCKED):
                yield Doubt((number,), f"its recorder does not say whether it has called {what}")
        if wait.sequence and not wait.awaited:  # stopped inside the call
            for rank in world.members_in_sight(wait.group):
                position = rank.positions.get(wait.group)
                if activity[rank.rank] is Activity.SILENT and position and (position.completed or 0) < wait.sequence:
                    yield _blame_silence(world, rank, wait, what)


def _blame_absence(
    world: World, rank: Rank, doing: Activity, wait: Wait, waits: list[Wait], stall_after: float
) -> Culprit | Doubt | None:
    """None for a rank that waits itself, is on its way, or is excused."""
    number, what = rank.rank, describe(world, wait.group, wait.sequence, wait.op)
    if doing in (Activity.PAUSED, Activity.DEAD, Activity.FAILED) or (rank.sight.watched and doing is Activity.RUNNING):
        return None
    if not rank.sight.watched:
        if doing is Activity.RUNNING and rank.seen_at - rank.idle_seconds > wait.since + stall_after / 2:
            return None
        # A moment's dump of a rank between two calls shows nothing: it may have gone on, and be waiting elsewhere.
        stood = stall_after / 2 <= rank.idle_seconds < float("inf") and rank.seen_at >= wait.since - _CLOCK_SLACK
        early = not stood and rank.seen_at < wait.since + stall_after / 2 and not wait.retired
        if early and (rank.unfinished or not _was_about_to_call(world, rank, waits)):
            return Doubt((number,), _TOO_EARLY)
    if rank.unfinished:
        return None
    if doing is Activity.BLOCKED or (rank.hidden_wait and not rank.sight.watched):
        return Doubt((number,), rank.hidden_reason or "its probe was busy or has stood down")
    if wait.retired:
        return Doubt((number,), f"never called {what}, which its peers show as finished, so it failed")
    verb = "exited without calling" if doing is Activity.EXITED else "never called"
    side = "" if wait.sequence else f"its side of rank {wait.waiters[0]}'s "
    return Culprit(number, Cause.ABSENT, f"{verb} {side}{what}", wait.group, wait.sequence)


def _was_about_to_call(world: World, rank: Rank, waits: list[Wait]) -> bool:
    """Its own history says which collective comes next, and every other member is ready in that one. Had the rank
    called it after its dump, they would not still be there."""
    trace = rank.trace
    if not trace or not trace.gapless or rank.unrecorded_transfers:
        return False
    steps = list(zip(trace.group.tolist(), trace.call.tolist(), strict=True))
    following = {steps[row + 1] for row in range(1, len(steps) - 1) if steps[row - 1 : row + 1] == steps[-2:]}
    if len(following) != 1:
        return False
    ((group, call),) = following
    for wait in waits:
        if wait.group == trace.labels[group] and len(wait.waiters) + 1 == len(world.groups[wait.group].members or ()):
            heads = (world.ranks[number].pending.get(wait.group) for number in wait.waiters)
            return all(h and h.oldest and h.call and h.call.signature == trace.calls[call].signature for h in heads)
    return False


def _blame_silence(world: World, rank: Rank, wait: Wait, what: str) -> Culprit | Doubt:
    """A call that blocks while it holds the GIL silences the probe too, so a rank last seen waiting may still be."""
    assert rank.probe
    stopped = rank.probe.usage is not None and rank.probe.usage.state == "stopped"
    for own in () if stopped else find_waits(world, [rank]):
        behind = (world.ranks[number].probe for number in own.awaited)
        if any(probe and probe.silent_seconds < _CLOCK_SLACK for probe in behind) or (
            own.unseen and own.group != wait.group
        ):
            return Doubt((rank.rank,), "its probe is silent, but it was last seen waiting for another rank")
    how = "is stopped" if stopped else "has stopped publishing (GIL held, stopped or swapped out)"
    return Culprit(rank.rank, Cause.UNRESPONSIVE, f"{how} while peers wait in {what}", wait.group, wait.sequence)
