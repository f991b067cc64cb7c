"""Ranks that peers wait on, and that wait in nothing themselves."""

from collections.abc import Iterator

from fr_exporter.analysis.findings import Finding, Findings
from fr_exporter.analysis.situation import Situation
from fr_exporter.analysis.waits import describe
from fr_exporter.model.rank import Rank
from fr_exporter.model.verdict import Activity, Cause, Culprit, Doubt, Wait
from fr_exporter.model.world import World

_CLOCK_SLACK = 2.0
_TOO_EARLY = "its dump was written too early to show that it was stuck"
_NOT_SEEN_SINCE = "it has not been seen since its peers began to wait"


def find(situation: Situation, found: Findings) -> Iterator[Finding]:
    waiters = {number for wait in situation.waits for number in wait.waiters}
    judged = waiters | found.culprits.keys()
    for wait in situation.waits:
        what = describe(situation.world, wait.group, wait.sequence, wait.op)
        awaited = sorted(set(wait.awaited) - judged)
        judged.update(awaited)
        if _outstayed(situation, wait):
            evidence = f"called {what}, which {len(wait.awaited)} of its peers left the job without calling"
            yield from (Culprit(n, Cause.MISMATCH, evidence, wait.group, wait.sequence) for n in wait.waiters)
        else:
            yield from filter(None, (_weigh(situation, situation.world.ranks[n], wait, what) for n in awaited))
        for number in sorted(set(wait.uncertain) - waiters):
            if situation.activity[number] in (Activity.IDLE, Activity.BLOCKED):
                yield Doubt((number,), f"its recorder does not say whether it has called {what}")


def _outstayed(situation: Situation, wait: Wait) -> bool:
    """Most of the group has left cleanly. They are not absent: the few that are left made a call too many."""
    left = sum(situation.activity[number] is Activity.EXITED for number in wait.awaited)
    members = situation.world.groups[wait.group].members or ()
    return left == len(wait.awaited) and 2 * left > len(members) and not wait.retired


def _weigh(situation: Situation, rank: Rank, wait: Wait, what: str) -> Finding | None:
    """None for a rank that waits itself, is on its way, or is another cause's to weigh."""
    number, doing = rank.rank, situation.activity[rank.rank]
    if doing in (Activity.SILENT, Activity.DEAD, Activity.FAILED):
        return None
    if rank.sight.watched:
        if situation.on_its_way(number):
            return None
        if doing in (Activity.RUNNING, Activity.PAUSED) or not situation.seen_during(wait, number):
            return Doubt((number,), _NOT_SEEN_SINCE)
    elif number in situation.outdated:
        return Doubt((number,), _TOO_EARLY)
    elif doing is Activity.PAUSED or _moved_later(situation, rank, wait):
        return None
    elif _dumped_too_early(situation, rank, wait):
        return Doubt((number,), _TOO_EARLY)
    if rank.unfinished:
        return None
    if doing is Activity.BLOCKED or (rank.hidden_wait and not rank.sight.watched):
        return Doubt((number,), rank.hidden_reason or "its probe was busy or has stood down")
    if wait.retired:
        return Doubt((number,), f"never called {what}, which its peers show as finished, so it failed")
    verb = "left the job without calling" if doing is Activity.EXITED else "never called"
    side = "" if wait.sequence else f"its side of rank {wait.waiters[0]}'s "
    return Culprit(number, Cause.ABSENT, f"{verb} {side}{what}", wait.group, wait.sequence)


def _moved_later(situation: Situation, rank: Rank, wait: Wait) -> bool:
    running = situation.activity[rank.rank] is Activity.RUNNING
    return running and rank.seen_at - rank.idle_seconds > wait.since + situation.stall_after / 2


def _dumped_too_early(situation: Situation, rank: Rank, wait: Wait) -> bool:
    """A moment's dump of a rank between two calls shows nothing: it may have gone on, and be waiting elsewhere."""
    half = situation.stall_after / 2
    stood = half <= rank.idle_seconds < float("inf") and rank.seen_at >= wait.since - _CLOCK_SLACK
    early = not stood and rank.seen_at < wait.since + half and not wait.retired
    return early and (rank.unfinished or not _was_about_to_call(situation.world, rank, situation.waits))


def _was_about_to_call(world: World, rank: Rank, waits: tuple[Wait, ...]) -> bool:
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
            heads = (world.ranks[number].positions[wait.group].pending for number in wait.waiters)
            return all(h and h.oldest and h.call and h.call.signature == trace.calls[call].signature for h in heads)
    return False
