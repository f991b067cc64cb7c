"""Finds absent ranks: peers wait for them, and they wait in nothing themselves."""

from collections.abc import Iterator

from fr_exporter.analysis.cycles import ranks_on_cycles
from fr_exporter.analysis.findings import Finding, Findings
from fr_exporter.analysis.proof import blind_spot, doubt_about, is_elsewhere
from fr_exporter.analysis.situation import Situation
from fr_exporter.analysis.waits import describe
from fr_exporter.model.frames import own_frame
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.model.verdict import Activity, Cause, Culprit, Doubt, Reason, Wait
from fr_exporter.model.world import World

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
                yield Doubt((number,), Reason.UNCLEAR_CALL, f"its recorder does not say whether it has called {what}")
    yield from _only_seem_to_wait(situation)


def _only_seem_to_wait(situation: Situation) -> Iterator[Culprit]:
    """A rank that made a call asynchronously and went on to other work is not blocked in it. If the ranks that it
    would wait for are waiting for it, that is no deadlock: it is absent."""
    world, waits = situation.world, situation.lasting
    waiters = {number for wait in waits for number in wait.waiters}
    elsewhere = {number for number in waiters if is_elsewhere(world.ranks[number])}
    for number in sorted(elsewhere and elsewhere & set().union(*ranks_on_cycles(waits))):
        owed = (w for w in waits if number in w.awaited and not elsewhere.issuperset(w.waiters))
        if (wait := next(owed, None)) and situation.seen_during(wait, number):
            evidence = f"never called {describe(world, wait.group, wait.sequence, wait.op)}"
            yield Culprit(number, Cause.ABSENT, evidence, wait.group, wait.sequence)


def _outstayed(situation: Situation, wait: Wait) -> bool:
    """Most of the group is known to have finished well. They are not absent: the rest made a call too many."""
    ranks = situation.world.ranks
    ends = (ranks[number].end for number in wait.awaited)
    left = sum(end is not None and end.how is Ending.CLEAN and end.status == 0 for end in ends)
    members = situation.world.groups[wait.group].members or ()
    blocked = not all(is_elsewhere(ranks[number]) for number in wait.waiters)
    return left == len(wait.awaited) and 2 * left > len(members) and blocked and not wait.retired


def _called_early(situation: Situation, rank: Rank, wait: Wait) -> bool:
    """An asynchronous call holds nobody up while its callers are at other work. Where most of the group has made it,
    the rank is late all the same, unless it is at that same work."""
    waiters = [situation.world.ranks[number] for number in wait.waiters]
    few = 2 * len(waiters) <= len(situation.world.groups[wait.group].members or ())
    alike = (own_frame(waiter.stack) == own_frame(rank.stack) for waiter in waiters)
    return all(map(is_elsewhere, waiters)) and (few or any(alike))


def _weigh(situation: Situation, rank: Rank, wait: Wait, what: str) -> Finding | None:
    """Judges one awaited rank. None if it waits itself, is about to arrive, or is left to another cause."""
    number, doing = rank.rank, situation.activity[rank.rank]
    if doing in (Activity.SILENT, Activity.DEAD, Activity.FAILED):
        return None
    if rank.sight.watched:
        if situation.on_its_way(number):
            return None
        if doing is Activity.RUNNING and situation.is_current(number):
            return Doubt((number,), Reason.LOOPING, f"it keeps making other calls, and has not reached {what}")
        if doing in (Activity.RUNNING, Activity.PAUSED) or not situation.seen_during(wait, number):
            return Doubt((number,), Reason.SEEN_TOO_EARLY, _NOT_SEEN_SINCE)
    elif number in situation.outdated:
        return Doubt((number,), Reason.SEEN_TOO_EARLY, _TOO_EARLY)
    elif doing is Activity.PAUSED or _moved_later(situation, rank, wait):
        return None
    elif _dumped_too_early(situation, rank, wait):
        return Doubt((number,), Reason.SEEN_TOO_EARLY, _TOO_EARLY)
    if rank.unfinished and not rank.end:
        return None
    if spot := None if rank.end else blind_spot(rank, Cause.ABSENT):
        return doubt_about(rank, spot)
    if doing is Activity.BLOCKED:
        return Doubt((number,), Reason.GAP, "its probe was busy or has stood down")
    if wait.retired:
        reason = f"never called {what}, which its peers show as finished, so it failed"
        return Doubt((number,), Reason.UNCLEAR_CALL, reason)
    if _called_early(situation, rank, wait):
        return Doubt((number,), Reason.NOT_AWAITED, f"has not called {what}, but no rank is seen to be blocked in that")
    status = f" with status {rank.end.status}" if rank.end and rank.end.status else ""
    verb = f"left the job{status} without calling" if doing is Activity.EXITED else "never called"
    side = "" if wait.sequence else f"its side of rank {wait.waiters[0]}'s "
    return Culprit(number, Cause.ABSENT, f"{verb} {side}{what}", wait.group, wait.sequence)


def _moved_later(situation: Situation, rank: Rank, wait: Wait) -> bool:
    running = situation.activity[rank.rank] is Activity.RUNNING
    return running and rank.moved_at > wait.since + situation.policy.stall_after / 2


def _dumped_too_early(situation: Situation, rank: Rank, wait: Wait) -> bool:
    """Whether the dump was written too early to count. The rank may since have gone on, and be waiting elsewhere."""
    half = situation.policy.stall_after / 2
    stood = half <= rank.idle_seconds < float("inf") and rank.seen_at >= wait.since - situation.policy.clock_slack
    early = not stood and rank.seen_at < wait.since + half and not wait.retired
    return early and (rank.unfinished or not _was_about_to_call(situation.world, rank, situation.waits))


def _was_about_to_call(world: World, rank: Rank, waits: tuple[Wait, ...]) -> bool:
    """Whether the rank's history predicts the collective that every other member waits in. Had the rank called that
    after its dump, they would not still be waiting."""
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
