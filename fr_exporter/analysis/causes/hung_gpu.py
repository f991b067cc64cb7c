"""Finds a hung GPU from the probe's marks: it has not reached the collective that its peers' GPUs wait in. Where marks
are missing, it narrows the search to the group that all others wait for."""

from collections.abc import Iterator

from fr_exporter.analysis.findings import Finding, Findings
from fr_exporter.analysis.situation import Situation
from fr_exporter.analysis.waits import describe
from fr_exporter.model.gpu import REPLAY, Queue
from fr_exporter.model.rank import Rank
from fr_exporter.model.verdict import Activity, Cause, Culprit, Doubt, Reason, Wait
from fr_exporter.model.world import World

_READY = (Queue.INSIDE, Queue.CLEAR)
_STILL = (Activity.WAITING, Activity.BLOCKED)
_HELD_UP = (Activity.BLOCKED, Activity.EXITED)
_IN_DOUBT = "its GPU has not reached what others wait in: it is hung, or waits where the recorder cannot see"


def find(situation: Situation, found: Findings) -> Iterator[Finding]:
    """Blames a GPU only if every other rank is seen to wait in something else. A kernel of DeepEP or symmetric memory
    that waits for another rank looks just like one that hangs."""
    if found.proven or not situation.waiting:
        return
    world, activity = situation.world, situation.activity
    late = [r for n, r in world.ranks.items() if r.gpu and r.gpu.is_behind and activity[n] in _STILL]
    ready = [r for n, r in world.ranks.items() if r.gpu and r.gpu.queue in _READY and activity[n] is Activity.WAITING]
    exited = sum(doing is Activity.EXITED for doing in activity.values())
    alone = len(late) == 1 and len(ready) + exited == world.size - 1
    if alone and _seen_together(situation, [*late, *ready]) and (culprit := _accuse(situation, late[0], ready)):
        yield culprit
    elif late and (ready or world.is_fragment):
        yield Doubt(tuple(rank.rank for rank in late), Reason.HIDDEN_WAIT, _IN_DOUBT)
    elif not found.ranks:
        yield from _awaited_group(situation)


def _awaited_group(situation: Situation) -> Iterator[Doubt]:
    """A call that is first in the queue of each of its members waits for no other call, so one of their GPUs or links
    holds it up. Every other call has a member that is still in an earlier one. Only a mark tells the members apart."""
    world = situation.world
    roots = [wait for wait in situation.lasting if _is_first_everywhere(world, wait)]
    all_wait = all(n in situation.waiting or doing in _HELD_UP for n, doing in situation.activity.items())
    if len(roots) != 1 or len(world.ranks) < world.size or not all_wait:
        return
    (root,) = roots
    suspects = tuple(number for number in root.waiters if not _has_reached(world.ranks[number], root))
    unmarked = any((gpu := world.ranks[number].gpu) is None or gpu.queue is Queue.UNKNOWN for number in suspects)
    if unmarked and situation.waiting.difference(suspects):
        what = describe(world, root.group, root.sequence, root.op)
        reason = f"the whole job waits for {what}, which a GPU or a link of that group holds up"
        yield Doubt(suspects, Reason.AWAITED_GROUP, reason)


def _is_first_everywhere(world: World, wait: Wait) -> bool:
    group = world.groups[wait.group]
    if not (wait.sequence and group.on_device) or group.counts or group.inferred:
        return False
    everyone_waits = len(wait.waiters) == len(group.members or ())
    return everyone_waits and all(_is_first(world.ranks[number], wait.group) for number in wait.waiters)


def _is_first(rank: Rank, label: str) -> bool:
    """Counters do not give the order of a rank's calls, which does not matter if only one group has any unfinished."""
    unknown = any(position.completed is None for position in rank.positions.values())
    only = rank.pending.keys() == {label} and not (rank.busy or rank.transfers or unknown)
    return only or any(head.oldest for own, head in rank.pending.items() if own == label)


def _has_reached(rank: Rank, wait: Wait) -> bool:
    head = rank.positions[wait.group].pending
    return bool(head and head.started) or (rank.gpu is not None and rank.gpu.queue is Queue.INSIDE)


def _seen_together(situation: Situation, ranks: list[Rank]) -> bool:
    """Whether all these GPUs have been in their state for a while. All may be in one long kernel, and some just
    behind."""
    settled = max(r.seen_at + r.sight.error - r.idle_seconds + r.gpu.since for r in ranks if r.gpu)
    return min(rank.sight.earliest for rank in ranks) - settled >= situation.policy.stall_after / 2


def _accuse(situation: Situation, rank: Rank, ready: list[Rank]) -> Culprit | None:
    """The culprit for a call that a peer waits in with this rank. None if there is no such call."""
    world, number = situation.world, rank.rank
    others = {other.rank for other in ready}
    held = []
    for wait in situation.lasting:
        if wait.sequence and not others.isdisjoint(wait.waiters) and number in (*wait.waiters, *wait.awaited):
            head = world.ranks[next(n for n in wait.waiters if n in others)].positions[wait.group].pending
            held.append((bool(head and head.oldest), wait.group, wait.sequence, wait.op))
    for other in ready:
        for transfer in (t for t in other.transfers if number in (t.source, t.destination)):
            op = f"its side of rank {other.rank}'s {'send' if transfer.source == other.rank else 'recv'}"
            held.append((not transfer.queued, transfer.group, 0, op))
    if not held:
        return None
    _, label, sequence, op = max(held, key=lambda candidate: candidate[0])
    evidence = f"has a GPU that has not reached {describe(world, label, sequence or None, op)}, unlike its peers"
    return Culprit(number, Cause.FROZEN, evidence, label, sequence or None)


def blind_spot(situation: Situation) -> str:
    """Explains, for a stall with no culprit, why the marks cannot name a GPU."""
    world = situation.world
    gpus = [gpu for number in sorted(situation.waiting) if (gpu := world.ranks[number].gpu)]
    if why := next((gpu.blind for gpu in gpus if gpu.blind), None):
        return f"a hung GPU cannot be told from a waiting one: {why}"
    if gpus and all(gpu.queue is Queue.BEFORE for gpu in gpus):
        return "no GPU has reached what its rank waits in, so all are in a kernel that the recorder cannot see"
    if any(world.groups[wait.group].counts == REPLAY and not wait.awaited for wait in situation.lasting):
        return "inside a CUDA graph a hung GPU cannot be told from a waiting one; a run without graphs would show it"
    return ""
