"""Works out a group's position from its entries and counters."""

from typing import NamedTuple

import numpy as np

from fr_exporter.model.rank import Pending, Position
from fr_exporter.model.trace import EntryState
from fr_exporter.recorder.dumps.document import GroupStatus
from fr_exporter.recorder.dumps.ring import FINISHED, Ring

_CAPTURED = int(EntryState.CAPTURED)
# With no entry to say what they were, the last few finished may all be broadcasts, whose root can run ahead.
_ROOT_MAY_LEAD_BY = 8


class PositionReading(NamedTuple):
    position: Position
    transfers: list[int]  # the rows of unfinished sends and receives
    has_p2p: bool
    partial: bool
    progressed_at: float


def position_from_counters(counters: GroupStatus, *, all_finished: bool) -> Position:
    """The position of a group with no entries. The caller must make sure that it has no sends or receives."""
    enqueued, confirmed = max(counters.enqueued, 0), max(counters.completed, 0)
    completed = enqueued if all_finished else min(confirmed, enqueued)
    pending = Pending(completed + 1) if completed < enqueued else None
    return Position(enqueued, completed, confirmed, max(confirmed - _ROOT_MAY_LEAD_BY, 0), pending)


def read_group(ring: Ring, rows: list[int], last: int, counters: GroupStatus | None) -> PositionReading:
    """`rows` are the group's kept rows and `last` its newest. Corrects `ring.states` where it misleads."""
    has_p2p = bool(ring.entries[last].get("p2p_seq_id") or ring.is_p2p[last])
    on_device, hooked = ring.backend.on_device, ring.backend.hooked
    watchdog = on_device and counters is not None and counters.enqueued >= 0
    pure = counters if watchdog and not has_p2p and not hooked else None
    state, sequence, p2p = ring.states, ring.sequences, ring.is_p2p
    progressed_at = float(ring.created[last])

    if on_device:
        for row in reversed(rows):
            if state[row] == FINISHED:
                if hooked or not _aborted(ring, row, watchdog):
                    progressed_at = max(progressed_at, _completion_time(ring, row))
                    break
                state[row] = int(EntryState.SCHEDULED)
                pure = pure and pure._replace(completed=min(pure.completed, sequence[row] - 1))
    newest_finished = synchronised = None
    for row in reversed(rows):
        if state[row] == FINISHED and not p2p[row]:
            newest_finished = row if newest_finished is None else newest_finished
            if ring.call_at(row).synchronising:
                synchronised = sequence[row]
                break
    confirmed = max(0 if newest_finished is None else sequence[newest_finished], pure.completed if pure else 0)
    enqueued = max(sequence[last], pure.enqueued if pure else 0)

    captured, waiting, transfers = [], [], []
    if unfinished := [row for row in rows if state[row] < FINISHED]:
        captured = _captured(ring, unfinished, newest_finished, confirmed, pure) if on_device else []
        for row in captured:
            state[row] = _CAPTURED
        waiting = [row for row in unfinished if state[row] < FINISHED and not p2p[row]]
        transfers = [row for row in unfinished if state[row] < FINISHED and p2p[row]]

    pending = None
    if waiting:
        head = waiting[0]
        timed = counters is not None and counters.started >= 0
        pending = Pending(
            sequence[head],
            ring.call_at(head),
            next((sequence[row] for row in waiting if ring.call_at(row).synchronising), None),
            state[head] == EntryState.STARTED if timed or state[head] == EntryState.STARTED else None,
            called_at=float(ring.created[head]),
        )
    if not ring.gapless:
        synchronised = max(confirmed - _ROOT_MAY_LEAD_BY, 0)
    completed = max(pending.sequence - 1, 0) if pending else enqueued
    position = Position(enqueued, completed, min(confirmed, completed), synchronised or 0, pending, ring.timeout(last))
    if hooked:  # what it leaves unfinished behind a finished collective has failed, and was not captured
        partial = on_device and _unrecorded_calls(ring, last) > 0
    else:
        partial = ring.gapless and (bool(captured) or _skips_numbers(ring, rows))
    return PositionReading(position, transfers, has_p2p, partial, progressed_at)


def _unrecorded_calls(ring: Ring, row: int) -> int:
    """How many calls left no entry. A hook's `op_id` also counts captured calls, and a mixed group's other half."""
    entry = ring.entries[row]
    return int(entry.get("op_id", 0) + 1 - entry["collective_seq_id"] - entry.get("p2p_seq_id", 0))


def _completion_time(ring: Ring, row: int) -> float:
    """When an entry finished. For one that is not retired, the "discovered" time is only the time of the dump."""
    entry = ring.entries[row]
    return int(entry.get("time_discovered_completed_ns") or 0) / 1e9 if entry.get("retired") else 0.0


def _aborted(ring: Ring, row: int, watchdog: bool) -> bool:
    """Whether an abort marked the op completed, after its timeout. With no watchdog, every entry is discovered late."""
    entry, timeout = ring.entries[row], ring.timeout(row)
    discovered = int(entry.get("time_discovered_completed_ns") or 0) / 1e9
    return timeout is not None and (watchdog or bool(entry.get("retired"))) and discovered - ring.created[row] > timeout


def _captured(
    ring: Ring, unfinished: list[int], finished: int | None, confirmed: int, pure: GroupStatus | None
) -> list[int]:
    """The unfinished rows that a CUDA graph captured. A finished collective has passed them, or the watchdog never got
    them, and they are not the one call that the rank is still inside."""
    sequence, p2p = ring.sequences, ring.is_p2p
    passed = [row for row in unfinished if not p2p[row] and sequence[row] <= confirmed]
    # A send runs on a queue of its own, but cannot have been unfinished for longer than its timeout unnoticed.
    latest = 0.0 if finished is None else float(ring.created[finished])
    passed += [row for row in unfinished if p2p[row] and latest - ring.created[row] > (ring.timeout(row) or np.inf)]
    unwatched = [row for row in unfinished if pure and sequence[row] > pure.enqueued]
    return passed + ([] if unwatched == [len(ring.entries) - 1] else unwatched)


def _skips_numbers(ring: Ring, rows: list[int]) -> bool:
    """Whether sequence numbers are missing, as when a graph's capture raised the counter and left no entry."""
    if not rows:
        return False
    return ring.sequences[rows[-1]] - ring.sequences[rows[0]] > len(rows) - 1
