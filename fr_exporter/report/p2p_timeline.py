"""Builds the timeline of a hang in sends and receives, which have no shared numbers."""

from collections import defaultdict
from typing import NamedTuple

from fr_exporter.model.rank import Rank
from fr_exporter.model.trace import EntryState, Trace
from fr_exporter.model.verdict import Wait
from fr_exporter.report.roles import Role, Roles
from fr_exporter.report.timeline_rows import AFTER, BEFORE, MAX_LANES, Lane, LaneCell, Timeline

_OTHER_SIDE = {"send": "recv", "recv": "send"}


class _Owed(NamedTuple):
    op: str
    peer: int
    certain: bool


def transfers(roles: Roles) -> Timeline | None:
    waits = [wait for wait in roles.waits if wait.sequence is None and wait.op in _OTHER_SIDE]
    own: dict[int, list[Wait]] = defaultdict(list)
    owed: dict[int, _Owed] = {}
    for wait in waits:
        own[wait.waiters[0]].append(wait)
        for number in (*wait.awaited, *wait.uncertain):
            owed.setdefault(number, _Owed(_OTHER_SIDE[wait.op], wait.waiters[0], number in wait.awaited))
    involved = {*own, *owed, *(number for number in roles.verdict.waiting if roles.world.ranks[number].transfers)}
    neighbours = {w.waiters[0] for w in waits if any(roles.role(number) < Role.WAITING for number in w.awaited)}
    ordered = sorted(involved, key=lambda n: (n != roles.focus, roles.role(n), n not in neighbours, n))
    lanes = [_lane(roles, roles.world.ranks[number], own[number], owed.get(number)) for number in ordered[:MAX_LANES]]
    if not any(step.call for lane in lanes for step in lane.steps):
        return None
    used = [index for index in range(BEFORE + 1 + AFTER) if any(lane.steps[index].state for lane in lanes)]
    first, last = min(used[0], BEFORE), max(used[-1], BEFORE)
    return Timeline(
        "sends and receives, in each rank's own order",
        ("",) * (last + 1 - first),
        BEFORE - first,
        tuple(Lane(lane.role, lane.ranks, lane.steps[first : last + 1], lane.doing) for lane in lanes),
        len(ordered) - len(lanes),
    )


def _lane(roles: Roles, rank: Rank, waits: list[Wait], owed: _Owed | None) -> Lane:
    """One rank's row. It is aligned on the op that the rank waits in, or else the one that a peer waits for."""
    current = roles.certainty.current(rank)
    trace = rank.trace if current else None  # an older sample's last calls are not its last
    rows = _rows(rank, trace) if trace else []
    stuck = _stuck_at(roles, rank, trace, rows, waits) if trace else None
    at = len(rows) if stuck is None else stuck
    steps = [_step(roles, trace, row) for row in rows[max(at - BEFORE, 0) : at + AFTER + 1]] if trace else []
    steps[:0] = [LaneCell("")] * max(BEFORE - at, 0)
    if stuck is None:
        place = f"{owed.op} {_peer(owed.op, owed.peer)}" if owed else ""
        steps.append(LaneCell("missing" if owed and owed.certain and current else "unknown", None, place))
    steps += [LaneCell("")] * (BEFORE + 1 + AFTER - len(steps))
    return Lane(roles.role(rank.rank), (rank.rank,), tuple(steps), roles.doing(rank.rank) if stuck is None else "")


def _rows(rank: Rank, trace: Trace) -> list[int]:
    background = {index for index, label in enumerate(trace.labels) if label in rank.background}
    return [row for row, group in enumerate(trace.group.tolist()) if group not in background]


def _stuck_at(roles: Roles, rank: Rank, trace: Trace, rows: list[int], waits: list[Wait]) -> int | None:
    """An index of `rows`: the oldest unfinished transfer with a peer that has not made its side of it."""
    unfinished = [index for index, row in enumerate(rows) if trace.state[row] < EntryState.FINISHED]
    awaited = {(wait.op, number) for wait in waits for number in (*wait.awaited, *wait.uncertain)}
    ends = {i: (trace.calls[trace.call[rows[i]]].op, peer_of(roles, trace, rows[i])) for i in unfinished}
    sides = [index for index in unfinished if ends[index][1] is not None and rank.transfers]
    return next((index for index in sides if ends[index] in awaited), sides[0] if sides else None)


def _step(roles: Roles, trace: Trace, row: int) -> LaneCell:
    call, peer = trace.calls[trace.call[row]], peer_of(roles, trace, row)
    place = roles.kind(trace.labels[trace.group[row]]) + (f" #{trace.sequence[row]}" if trace.sequence[row] else "")
    state = {EntryState.FINISHED: "finished", EntryState.CAPTURED: "called"}.get(trace.state[row], "unfinished")
    return LaneCell(state, call, place if peer is None else _peer(call.op, peer))


def _peer(op: str, number: int) -> str:
    return f"{'to' if op == 'send' else 'from'} rank {number}"


def peer_of(roles: Roles, trace: Trace, row: int) -> int | None:
    """The peer of a send or receive, as a world rank."""
    peer, members = trace.calls[trace.call[row]].peer, roles.world.groups[trace.labels[trace.group[row]]].members or ()
    return members[peer] if peer is not None and peer < len(members) else None
