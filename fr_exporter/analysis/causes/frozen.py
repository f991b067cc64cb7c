"""Finds frozen ranks: they made the right calls, and their GPU has not finished what a peer's has."""

from collections.abc import Iterator

from fr_exporter.analysis.findings import Finding, Findings
from fr_exporter.analysis.situation import Situation
from fr_exporter.analysis.waits import describe
from fr_exporter.model.gpu import REPLAY, Queue
from fr_exporter.model.rank import Rank
from fr_exporter.model.verdict import Activity, Cause, Culprit, Doubt, Reason, Verdict, Wait
from fr_exporter.model.world import World


def find(situation: Situation, found: Findings) -> Iterator[Finding]:
    world, muddled = situation.world, {mismatch.group for mismatch in situation.mismatches if mismatch.blocking}
    # A collective that loses a member can finish on only some of the others.
    gone = {number for number, doing in situation.activity.items() if doing in (Activity.DEAD, Activity.SILENT)}
    for wait in (wait for wait in situation.lasting if wait.group not in muddled):
        if wait.sequence is None or wait.awaited or wait.retired or not world.groups[wait.group].on_device:
            continue
        members = [rank for rank in world.members_in_sight(wait.group) if wait.group in rank.positions]
        positions = [rank.positions[wait.group] for rank in members]
        if not any(p.confirmed >= wait.sequence or (p.pending and p.pending.started is False) for p in positions):
            continue
        # A peer that has moved since the waiters were last seen may have finished it together with them.
        last_seen = (
            min(r.seen_at - r.sight.error for r in map(world.ranks.__getitem__, wait.waiters))
            - situation.policy.sight_lag
        )
        settled = [rank for rank in members if rank.seen_at + rank.sight.error - rank.idle_seconds < last_seen]
        witnesses = [rank for rank in settled if _in_time(world, rank, wait)]
        confirmed = max((rank.positions[wait.group].confirmed for rank in witnesses), default=0)
        # Most GPUs of a group do not stop at once. The odd one is then the one that finished.
        outvoted = 2 * len(wait.waiters) > len(world.groups[wait.group].members or ())
        called_by_all = min((rank.positions[wait.group].enqueued for rank in members), default=0)
        lost_a_member = any(rank.rank in gone for rank in members)
        late = _not_started(wait, members) if len(settled) == len(members) else set()
        if outvoted and wait.sequence <= confirmed:
            ahead = tuple(rank.rank for rank in witnesses if rank.positions[wait.group].confirmed >= wait.sequence)
            what = describe(world, wait.group, wait.sequence, wait.op)
            yield Doubt(ahead, Reason.UNCLEAR_CALL, f"shows {what} as finished, while most of the group waits in it")
            continue
        for number in (n for n in wait.waiters if not _may_be_past(world, world.ranks[n], wait)):
            pending = world.ranks[number].positions[wait.group].pending
            assert pending
            sequence = pending.first_synchronising
            if sequence is not None and sequence <= min(confirmed, called_by_all) and not lost_a_member:
                op = wait.op if sequence == wait.sequence else "collective"
                what = describe(world, wait.group, sequence, op)
                yield Culprit(number, Cause.FROZEN, f"has not finished {what}, which a peer has", wait.group, sequence)
            elif number in late:
                what = describe(world, wait.group, wait.sequence, wait.op)
                evidence = f"has not started {what}, which its peers have"
                yield Culprit(number, Cause.FROZEN, evidence, wait.group, wait.sequence)
            elif wait.sequence <= confirmed and (pending.oldest or pending.call is None):
                what = describe(world, wait.group, wait.sequence, wait.op)
                yield Doubt((number,), Reason.UNCLEAR_CALL, f"has not finished {what}, which a peer has")


def is_inside_the_call(world: World, verdict: Verdict, culprit: Culprit) -> bool:
    """Whether the culprit's GPU has reached the collective. A GPU that has not reached a collective may be hung, or
    only have much work ahead of it."""
    gpu = world.ranks[culprit.rank].gpu
    return not (gpu and gpu.is_behind)


def _may_be_past(world: World, rank: Rank, wait: Wait) -> bool:
    """Without marks, a stream that is stuck is taken to be in its last replay. It may as well be in a later call."""
    unmarked = rank.gpu is not None and rank.gpu.queue is Queue.UNKNOWN
    return world.groups[wait.group].counts == REPLAY and unmarked and (len(rank.pending) > 1 or bool(rank.transfers))


def _in_time(world: World, witness: Rank, wait: Wait) -> bool:
    """Whether the witness finished the collective before the waiters' timeout, after which an abort marks it
    finished."""
    position = world.ranks[wait.waiters[0]].positions[wait.group]
    if not (position.timeout and position.pending and position.pending.called_at):
        return True
    return witness.moved_at < position.pending.called_at + position.timeout


def _not_started(wait: Wait, members: list[Rank]) -> set[int]:
    """The members whose GPU has the collective first in its queue and has not begun it, while all others have. This
    needs timing, and is skipped where the probe's marks say more."""
    if all(rank.gpu and rank.gpu.queue is not Queue.UNKNOWN for rank in members):
        return set()
    heads = {rank.rank: rank.positions[wait.group].pending for rank in members}
    late = {n for n, head in heads.items() if head and head.started is False and head.oldest}
    begun = {n for n, head in heads.items() if head and head.started and head.sequence == wait.sequence}
    return late if begun and not wait.uncertain and len(late) + len(begun) == len(members) else set()
