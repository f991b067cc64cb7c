"""Finds a hung GPU from the probe's marks: it has not reached the collective that its peers' GPUs wait in."""

from collections.abc import Iterator

from fr_exporter.analysis.findings import Finding, Findings
from fr_exporter.analysis.situation import Situation
from fr_exporter.analysis.waits import describe
from fr_exporter.model.gpu import REPLAY, Queue
from fr_exporter.model.rank import Rank
from fr_exporter.model.verdict import Activity, Cause, Culprit, Doubt, Reason

_READY = (Queue.INSIDE, Queue.CLEAR)
_STILL = (Activity.WAITING, Activity.BLOCKED)
_IN_DOUBT = "its GPU has not reached what others wait in: it is hung, or waits where the recorder cannot see"


def find(situation: Situation, found: Findings) -> Iterator[Finding]:
    """Blames a GPU only if every other rank is seen to wait in something else. A kernel of DeepEP or symmetric memory
    that waits for another rank looks just like one that hangs."""
    if found.proven or not situation.waiting:
        return
    world, activity = situation.world, situation.activity
    late = [r for n, r in world.ranks.items() if r.gpu and r.gpu.is_behind and activity[n] in _STILL]
    if not late:
        return
    ready = [r for n, r in world.ranks.items() if r.gpu and r.gpu.queue in _READY and activity[n] is Activity.WAITING]
    exited = sum(doing is Activity.EXITED for doing in activity.values())
    alone = len(late) == 1 and len(ready) + exited == world.size - 1
    if alone and _seen_together(situation, [*late, *ready]) and (culprit := _accuse(situation, late[0], ready)):
        yield culprit
    elif ready or world.is_fragment:
        yield Doubt(tuple(rank.rank for rank in late), Reason.HIDDEN_WAIT, _IN_DOUBT)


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
