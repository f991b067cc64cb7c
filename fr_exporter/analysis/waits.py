"""Works out who waits on whom. A rank waits on another only for a call that the other has not made."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from fr_exporter.analysis.policy import Policy
from fr_exporter.model.gap import Gap
from fr_exporter.model.rank import P2POp, Rank
from fr_exporter.model.sight import Coverage
from fr_exporter.model.verdict import Wait
from fr_exporter.model.world import World


def find_waits(world: World, waiters: Collection[Rank]) -> list[Wait]:
    """The waits of these ranks. Collectives come first, earliest first, since the first call that a rank missed tells
    most."""

    def called_at(wait: Wait) -> float:
        pending = world.ranks[wait.waiters[0]].positions[wait.group].pending
        return (pending and pending.called_at) or wait.since

    return [*sorted(_collective_waits(world, waiters), key=called_at), *_transfer_waits(world, waiters)]


def _collective_waits(world: World, waiters: Collection[Rank]) -> Iterator[Wait]:
    sitting: dict[str, dict[int, list[Rank]]] = defaultdict(lambda: defaultdict(list))
    for rank in waiters:
        for label, pending in rank.pending.items():
            sitting[label][pending.sequence].append(rank)
    for label, by_sequence in sitting.items():
        members = world.members_in_sight(label)
        placed = sorted((rank.positions[label].enqueued, rank.rank) for rank in members if label in rank.positions)
        unknown = [rank for rank in members if label not in rank.positions and not rank.folded]
        for sequence, ranks in sorted(by_sequence.items()):
            furthest = placed[-1][0] if placed else sequence
            uncertain = {rank.rank for rank in unknown if _may_have_called(world, rank, label, sequence, furthest)}
            behind = [number for _, number in placed[: bisect_left(placed, (sequence, -1))]]
            heads = (rank.positions[label].pending for rank in ranks)
            calls = Counter(head.call.op for head in heads if head and head.call)
            yield _wait(
                label,
                sequence,
                calls.most_common(1)[0][0] if calls else world.groups[label].counts or "collective",
                ranks,
                awaited=behind + [rank.rank for rank in unknown if rank.rank not in uncertain],
                uncertain=uncertain,
                unseen=len(world.groups[label].members or ()) - len(members),
            )


def _may_have_called(world: World, rank: Rank, label: str, sequence: int, furthest: int) -> bool:
    """Whether a member with no position in the group has some counter that could mean it has made the call."""
    if rank.setup and label.partition(":")[2].isdecimal() and all(group.label != label for group in rank.groups):
        return False  # a probe lists its groups, and all members name a numbered one alike
    members = world.groups[label].members
    twins = [p.enqueued for other, p in rank.positions.items() if world.groups[other].members == members]
    return any(sequence <= counter <= furthest for counter in (*rank.unplaced, *twins))


def _transfer_waits(world: World, waiters: Collection[Rank]) -> Iterator[Wait]:
    """The waits in sends and receives. A matched pair that is queued waits for a GPU, so only unmatched ones count."""
    for rank in waiters:
        for transfer in rank.transfers:
            sending = transfer.source == rank.rank
            number = transfer.destination if sending else transfer.source
            peer = world.ranks.get(number)
            op = "send" if sending else "recv"
            if peer is None:
                yield _wait(transfer.group, None, op, [rank], (), (), 1)
            elif not peer.folded and _has_surplus(world, rank, peer, transfer):
                # A small send finishes before its receive begins, so the peer may have made the call already.
                doubtful = transfer.queued and not peer.unfinished
                yield _wait(transfer.group, None, op, [rank], [number] * (not doubtful), [number] * doubtful, 0)


def _has_surplus(world: World, rank: Rank, peer: Rank, transfer: P2POp) -> bool:
    if transfer.number <= sum(t.number for t in peer.transfers if t[:3] == transfer[:3]):
        return False
    totals = [_calls_made(world, side, transfer) for side in (rank, peer)]
    return totals[0] is None or totals[1] is None or totals[0] > totals[1]


def _calls_made(world: World, rank: Rank, transfer: P2POp) -> int | None:
    """How many calls this rank has made on its side of the pair. None unless its trace holds them all."""
    trace, members = rank.trace, world.groups[transfer.group].members
    if not trace or not trace.whole or transfer.group not in trace.labels or members is None:
        return None
    op, other = ("send", transfer.destination) if transfer.source == rank.rank else ("recv", transfer.source)
    peer = members.index(other) if other in members else -1
    calls = [i for i, c in enumerate(trace.calls) if c.op == op and c.peer == peer]
    return int((np.isin(trace.call, calls) & (trace.group == trace.labels.index(transfer.group))).sum())


def find_failed_waits(world: World, policy: Policy) -> list[Wait]:
    """The waits that have timed out on gloo. Gloo retires an op that timed out like one that finished. So a rank whose
    last act was to "finish" what a member never called, and that did nothing after it, was waiting for that member."""
    last_acts: dict[tuple[str, int], list[Rank]] = defaultdict(list)
    for rank in world.ranks.values():
        if rank.trace and not rank.unfinished and (sequence := int(rank.trace.sequence[-1])):
            label = rank.trace.labels[rank.trace.group[-1]]
            current = label in rank.positions and rank.positions[label].enqueued == sequence
            if current and label not in rank.background and not world.groups[label].on_device:
                timeout = rank.positions[label].timeout or policy.stall_after
                if rank.idle_seconds >= policy.nearly_timed_out * min(timeout, policy.stall_after):
                    last_acts[label, sequence].append(rank)
    waits = (_failed_wait(world, label, sequence, ranks, policy) for (label, sequence), ranks in last_acts.items())
    return [wait for wait in waits if wait]


def _failed_wait(world: World, label: str, sequence: int, ranks: list[Rank], policy: Policy) -> Wait | None:
    witness = max(ranks, key=lambda rank: rank.idle_seconds)
    assert witness.trace
    timeout = witness.positions[label].timeout or float("inf")
    # A later time is that of a copy, and proves no timeout.
    timed_out = policy.nearly_timed_out * timeout <= witness.idle_seconds <= 2 * timeout + policy.dump_delay
    timed_out = timed_out and Gap.FILE_TIME_LOST not in witness.gaps
    call = witness.trace.calls[witness.trace.call[-1]]
    first = sequence
    if timed_out:
        rows = witness.trace.rows(label)  # several asynchronous ops fail together
        burst = rows[witness.trace.created[rows] >= witness.trace.created[-1] - policy.burst]
        first = int(witness.trace.sequence[burst[0]])
    elif not call.synchronising:
        return None
    members = world.members_in_sight(label)
    behind = [r.rank for r in members if label in r.positions and first <= r.positions[label].enqueued + 1 <= sequence]
    unseen = len(world.groups[label].members or ()) - len(members)
    if world.groups[label].inferred and len(members) < _widest_like(world, label):
        unseen = world.size - len(world.ranks)
    if not (behind or unseen or world.sized) and world.groups[label].members == range(world.size):
        unseen = 1  # gloo states no size, and the member that never called is the one that leaves no dump
    if not behind and not (unseen and timed_out and world.coverage is Coverage.MISSING):
        return None
    return _wait(label, sequence, call.op, ranks, behind, (), unseen, retired=True)


def _widest_like(world: World, label: str) -> int:
    description = world.groups[label].description
    return max(len(g.members or ()) for g in world.groups.values() if g.inferred and g.description == description)


def _wait(
    label: str,
    sequence: int | None,
    op: str,
    ranks: list[Rank],
    awaited: Collection[int],
    uncertain: Collection[int],
    unseen: int,
    retired: bool = False,
) -> Wait:
    longest = max(ranks, key=lambda rank: rank.idle_seconds)
    seconds = longest.idle_seconds
    if longest.probe is None:  # a copied file has a late time, but nothing waits beyond its timeout
        position = longest.positions.get(label)
        seconds = min(seconds, (position.timeout if position else longest.timeout) or seconds)
    return Wait(
        label,
        sequence,
        op,
        tuple(sorted(rank.rank for rank in ranks)),
        tuple(sorted(awaited)),
        tuple(sorted(uncertain)),
        unseen,
        seconds,
        min(rank.moved_at for rank in ranks),
        retired,
    )


def unseen_members(world: World, wait: Wait) -> set[int]:
    """The ranks out of sight that this wait may be for."""
    group = world.groups[wait.group]
    if wait.sequence is None:
        transfers = [t for t in world.ranks[wait.waiters[0]].transfers if t.group == wait.group]
        return {end for t in transfers for end in (t.source, t.destination)} - world.ranks.keys()
    if group.inferred:
        return set(range(world.size)) - world.ranks.keys()
    return set(group.members or ()) - world.ranks.keys() or {world.size} if wait.unseen else set()


def describe(world: World, label: str, sequence: int | None, op: str) -> str:
    group = world.groups[label]
    if group.is_meeting:
        return f"new_group #{sequence}" if group.counts == "new_group" else group.counts
    name = f"{group.description} ({label})" if group.description else label
    return f"{op} in {name}" if sequence is None else f"{op} #{sequence} in {name}"
