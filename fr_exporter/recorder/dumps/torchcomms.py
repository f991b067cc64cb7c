"""Reads torchcomms' recorder, which has one counter for all communicators and never sees a call finish.

So all it can show is that one member of a communicator has made a call that another has not.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fr_exporter.backends import TORCHCOMMS
from fr_exporter.model.dump import Dump
from fr_exporter.model.gap import Gap
from fr_exporter.model.rank import Group, Pending, Position, Rank
from fr_exporter.model.sight import Sight
from fr_exporter.model.text import clean
from fr_exporter.model.trace import EntryState, Trace
from fr_exporter.recorder.dumps.document import Document
from fr_exporter.recorder.dumps.ring import read_ring
from fr_exporter.recorder.frames import read_frames
from fr_exporter.recorder.groups import compact

_BATCH = "batch_op_issue"  # of sends and receives


def read_torchcomms(document: Document, number: int, seen_at: float) -> Dump:
    """Builds a Dump whose trace has the process's counter, until `match_up` has seen the other ranks."""
    assert document.entries
    ring = read_ring(document.entries, {}, TORCHCOMMS)
    groups = {name: _group(name, *stated) for name, stated in document.config.items()}
    labels = {pg_id: groups[ring.entries[row]["process_group"][0]].label for pg_id, row in sorted(ring.last.items())}
    p2p = ring.p2p | np.array([call.op == _BATCH for call in ring.calls])[ring.call]
    trace = Trace(
        labels=tuple(labels.values()),
        calls=tuple(ring.calls),
        group=np.searchsorted(list(labels), ring.pg_id).astype(np.int16),
        call=ring.call,
        sequence=np.where(p2p, 0, ring.sequence + 1),
        created=ring.created,
        duration=np.full(len(p2p), np.nan, np.float32),
        state=np.full(len(p2p), EntryState.FINISHED, np.uint8),
        from_start=bool(ring.sequence[0] == 0),
        gapless=True,
    )
    idle, frames = max(seen_at - float(ring.created[-1]), 0.0), read_frames(ring.entries[-1].get("frames") or ())
    rank = Rank(number, seen_at, idle, tuple(groups.values()), trace=trace, last_call=frames, sight=Sight.at(seen_at))
    return Dump(rank, max(len(group.members or ()) for group in groups.values()), recorder=TORCHCOMMS)


def _group(name: str, description: str, members: range | tuple[int, ...] | None) -> Group:
    """A communicator as a group. torchcomms lists its members as 0 to n - 1, whoever they are."""
    suffix = f"@{members[0]}" if members and members != range(len(members)) else ""
    return Group(
        clean(f"{TORCHCOMMS.name}:{name}{suffix}"), clean(description, 64).removeprefix("undefined"), members, True
    )


def match_up(dumps: list[Dump]) -> list[Dump]:
    """Places every rank of a world that torchcomms recorded. Others come back as they are."""
    ranks = {dump.rank.rank: dump.rank for dump in dumps if dump.recorder == TORCHCOMMS}
    if not ranks:
        return dumps
    size, users, stated = max(dump.size for dump in dumps), defaultdict(list), {}
    for rank in ranks.values():
        for group in rank.groups:
            users[group.label].append(rank)
            stated[group.label] = group
    counted = all(rank.trace and rank.trace.from_start for rank in ranks.values())
    if counted:
        ranks = {number: _by_own_count(rank) for number, rank in ranks.items()}
    groups: dict[str, Group] = {}
    positions: dict[int, dict[str, Position]] = defaultdict(dict)
    for label, group in stated.items():
        members, width = [ranks[rank.rank] for rank in users[label]], len(group.members or ())
        comparable = len(members) <= width and (counted or _in_step(members, label))
        known = range(size) if width == size else compact([rank.rank for rank in members])
        groups[label] = group._replace(members=known, comparable=comparable, inferred=len(members) < width < size)
        for number, position in _positions(members, label).items() if comparable else ():
            positions[number][label] = position
    waiting = {number for number, own in positions.items() if any(position.pending for position in own.values())}
    # A rank may be waiting in its last call, unless a peer has gone on from there.
    left = {label for label, members in users.items() if not waiting.isdisjoint(rank.rank for rank in members)}
    placed = {}
    for number, rank in ranks.items():
        assert rank.trace
        went_on = rank.trace.labels[rank.trace.group[-1]] in left
        sure = counted and went_on and rank.trace.sequence.all() and len(positions[number]) == len(rank.groups)
        placed[number] = replace(
            rank,
            groups=tuple(groups[group.label] for group in rank.groups),
            positions=positions[number],
            gaps=frozenset(() if sure else {Gap.UNRECORDED_FINISH}),
            trace=_comparable_part(rank.trace, groups),
        )
    return [replace(dump, rank=placed.get(dump.rank.rank, dump.rank)) for dump in dumps]


def _by_own_count(rank: Rank) -> Rank:
    assert rank.trace
    sequence = np.zeros_like(rank.trace.sequence)
    for label in rank.trace.labels:
        rows = rank.trace.rows(label)
        sequence[rows] = np.arange(1, len(rows) + 1)
    return replace(rank, trace=replace(rank.trace, sequence=sequence))


def _comparable_part(trace: Trace, groups: dict[str, Group]) -> Trace:
    comparable = np.array([groups[label].comparable for label in trace.labels])
    return replace(trace, sequence=np.where(comparable[trace.group], trace.sequence, 0))


def _in_step(members: Sequence[Rank], label: str) -> bool:
    """Whether the members' process counters can stand for the communicator's. Once a ring has wrapped, a communicator's
    own count is lost. The process's counter will do where the members gave the same calls the same numbers, at more
    nearly the same times than if their last calls were the same one."""
    traces = [rank.trace for rank in members if rank.trace]
    first, ours = traces[0], traces[0].rows(label)
    for trace in traces[1:]:
        theirs = trace.rows(label)
        _, a, b = np.intersect1d(first.sequence[ours], trace.sequence[theirs], return_indices=True)
        if not len(a) or np.ptp(a) >= len(a) or np.ptp(b) >= len(b):
            return False
        pairs = zip(first.call[ours[a[:-1]]].tolist(), trace.call[theirs[b[:-1]]].tolist(), strict=True)
        if any(first.calls[one].signature != trace.calls[other].signature for one, other in set(pairs)):
            return False
        as_numbered = np.abs(first.created[ours[a]] - trace.created[theirs[b]]).mean()
        if as_numbered > np.abs(first.created[ours[-len(a) :]] - trace.created[theirs[-len(a) :]]).mean():
            return False
    return True


def _positions(members: Sequence[Rank], label: str) -> dict[int, Position]:
    """Each member's position. A call that some member has not made cannot have finished."""
    traces = {rank.rank: (rank.trace, rank.trace.rows(label)) for rank in members if rank.trace}
    last = {number: int(trace.sequence[rows[-1]]) if len(rows) else 0 for number, (trace, rows) in traces.items()}
    least, positions = min(last.values()), {}
    for number, (trace, rows) in traces.items():
        ahead = rows[trace.sequence[rows] > least]
        pending = None
        if len(ahead):
            call = trace.calls[trace.call[ahead[0]]]
            pending = Pending(int(trace.sequence[ahead[0]]), call, called_at=float(trace.created[ahead[0]]))
        positions[number] = Position(last[number], least, pending=pending)
    return positions
