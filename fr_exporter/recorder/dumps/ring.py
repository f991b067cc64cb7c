"""Turns a recorder's entries into columns, with batches resolved. This is the hot path of reading a dump."""

import itertools
import marshal
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fr_exporter.backends import Backend
from fr_exporter.model.trace import Call, EntryState
from fr_exporter.recorder.calls import CLOSING, call_from_key
from fr_exporter.recorder.dumps.document import GroupStatus
from fr_exporter.recorder.dumps.fast_unpickle import Entry, by_row, shapes_of

FINISHED = int(EntryState.FINISHED)
_STATES = {"scheduled": int(EntryState.SCHEDULED), "started": int(EntryState.STARTED), "completed": FINISHED}
_NUMBERS = ("pg_id", "collective_seq_id", "time_created_ns")
_ARGUMENTS = {"profiling_name": "", "input_sizes": (), "output_sizes": (), "input_dtypes": ()}
_OPTIONAL = {"state": "scheduled", "retired": False, "thread_id": ""}
_AT_ONCE_SECONDS = 0.002
_MANY_OVERTAKEN = 8
_ROW = marshal.dumps((None,) * len(_ARGUMENTS), 2)[: -len(_ARGUMENTS)]


@dataclass
class Ring:
    entries: Sequence[Entry]  # kept for the few fields that are read from a few rows
    calls: list[Call]
    backend: Backend
    pg_id: NDArray[np.int64]
    sequence: NDArray[np.int64]  # a send or receive repeats its group's last collective number
    created: NDArray[np.float64]
    call: NDArray[np.int32]
    state: NDArray[np.uint8]
    p2p: NDArray[np.bool_]
    keep: NDArray[np.bool_]  # False for rows that another row stands for
    threads: tuple[Any, ...]  # empty where one thread made every call
    last: dict[int, int]  # pg_id: its newest row
    gapless: bool
    doubtful: bool = False  # a send or receive was taken as finished that may not be

    # Lists, because a few Python steps per group cost less than as many numpy calls. They are copies: take them
    # only once batches are resolved.
    @cached_property
    def states(self) -> bytearray:
        return bytearray(self.state.tobytes())

    @cached_property
    def sequences(self) -> list[int]:
        return self.sequence.tolist()  # type: ignore[no-any-return]

    @cached_property
    def is_p2p(self) -> bytes:
        return self.p2p.tobytes()

    def rows_by_group(self) -> dict[int, list[int]]:
        kept = np.flatnonzero(self.keep)
        ordered = kept[np.argsort(self.pg_id[kept], kind="stable")]
        ids = sorted(self.last)
        ends = np.searchsorted(self.pg_id[ordered], ids, side="right").tolist()
        rows = ordered.tolist()
        return {pg_id: rows[start:end] for pg_id, start, end in zip(ids, [0, *ends], ends, strict=False)}

    def call_at(self, row: int) -> Call:
        call: Call = self.calls[self.call[row]]
        return call

    def timeout(self, row: int) -> float | None:
        milliseconds = self.entries[row].get("timeout_ms")
        return milliseconds / 1000 if milliseconds and 0 < milliseconds < 1e15 else None

    def numbers(self, key: str) -> NDArray[np.float64]:
        """One field of all entries, with NaN where an entry has none."""
        column = np.array([entry.get(key) for entry in shapes_of(self.entries)], np.float64)
        if column.ndim != 1:
            raise TypeError(f"`{key}` is not a number")
        return by_row(self.entries, column, key)

    def durations(self) -> NDArray[np.float32]:
        finished = (self.keep & (self.state == FINISHED)).nonzero()[0]
        if not any("duration_ms" in self.entries[row] for row in finished[:: len(finished) // 8 + 1].tolist()):
            return np.full(len(self.entries), np.nan, np.float32)
        milliseconds = self.numbers("duration_ms")
        return np.where((milliseconds >= 0) & (milliseconds < 1e12), milliseconds / 1000, np.nan).astype(np.float32)


def read_ring(entries: Sequence[Entry], status: Mapping[int, GroupStatus], backend: Backend) -> Ring:
    """Reads the entries, of which there must be at least one."""
    try:
        ring = _columns(entries, backend)
    except KeyError:
        ring = _columns([_ARGUMENTS | _OPTIONAL | entry for entry in entries], backend)
    if backend.hooked:
        ring.doubtful = bool(backend.blind_to_batches_in) and _ends_in_a_blind_batch(ring)
        return ring
    _close_batches(ring)
    if not ring.gapless:
        _finish_unclosed_batches(ring, status)
    return ring


def _columns(entries: Sequence[Entry], backend: Backend) -> Ring:
    shapes, count = shapes_of(entries), len(entries)
    own = {key: key for key in shapes[0]}  # entries share their key objects, and a lookup by identity is fastest
    present = [key for key in (*_NUMBERS, *_OPTIONAL) if key in own]
    columns = dict(zip(present, zip(*map(itemgetter(*map(own.get, present)), shapes), strict=True), strict=True))
    pg_id, sequence, created = (by_row(entries, np.fromiter(columns[k], np.int64, len(shapes)), k) for k in _NUMBERS)
    calls, call = _calls(list(map(itemgetter(*(own[key] for key in _ARGUMENTS)), shapes)))
    state = np.fromiter(map(_STATES.get, columns["state"], repeat(0)), np.uint8, len(shapes))
    if backend.retired_is_finished:
        state[np.fromiter(columns["retired"], np.bool_, len(shapes))] = FINISHED
    call, state, threads = by_row(entries, call), by_row(entries, state), columns.get("thread_id", ())
    if not threads or threads.count(threads[0]) == len(threads):
        threads = ()
    elif shapes is not entries:
        threads = tuple(map(threads.__getitem__, by_row(entries, np.arange(len(shapes))).tolist()))
    return Ring(
        entries=entries,
        calls=calls,
        backend=backend,
        pg_id=pg_id,
        sequence=sequence,
        created=created / 1e9,
        call=call,
        state=state,
        p2p=np.array([c.p2p for c in calls])[call],
        keep=np.ones(count, np.bool_),
        threads=threads,
        last=dict(zip(pg_id.tolist(), range(count), strict=True)),
        gapless=(backend.retired_is_finished and not backend.hooked) or bool((state == FINISHED).any()),
    )


def _calls(arguments: list[tuple[Any, ...]]) -> tuple[list[Call], NDArray[np.int32]]:
    """The different calls, and each row's. Marshalling all rows at once and cutting the bytes takes half the time of
    marshalling each. Should a name hold the bytes that begin a row, there is a piece too many."""
    keys = marshal.dumps(arguments, 2).split(_ROW)[1:]
    if len(keys) != len(arguments):
        keys = [marshal.dumps(row, 2)[len(_ROW) :] for row in arguments]
    index: dict[bytes, int] = defaultdict(itertools.count().__next__)
    call = np.fromiter(map(index.__getitem__, keys), np.int32, len(keys))
    return [call_from_key(_ROW + key) for key in index], call


def _ends_in_a_blind_batch(ring: Ring) -> bool:
    """Whether the last batch was recorded as finished at once, as by torch 2.15. A true end is noticed once a
    second."""
    noticed = int(ring.entries[-1].get("time_discovered_completed_ns") or 0) / 1e9
    return bool(ring.p2p[-1] and abs(noticed - ring.created[-1]) < _AT_ONCE_SECONDS)


def _close_batches(ring: Ring) -> None:
    """Members of a batch stay `scheduled` for ever. Sends and receives take the closing entry's state and replace
    it; coalesced collectives are replaced by it."""
    closers = [number for number, call in enumerate(ring.calls) if call.op == CLOSING]
    if not closers:
        return
    entries, pg_id, sequence, p2p = ring.entries, ring.pg_id.tolist(), ring.sequence.tolist(), ring.p2p.tolist()
    closing = np.isin(ring.call, closers).tolist()
    open_rows: dict[int, list[int]] = {}
    for row, group in enumerate(pg_id):
        before = open_rows.setdefault(group, [])
        if not closing[row]:
            before.append(row)
            continue
        if before and p2p[before[-1]]:
            batch = entries[row].get("p2p_seq_id")
            members = [r for r in before if p2p[r] and entries[r].get("p2p_seq_id") == batch]
            for member in members:
                ring.state[member] = ring.state[row]
            if members:
                ring.keep[row] = False
        elif members := [r for r in before if sequence[r] == sequence[row]]:
            ring.keep[members] = False
        elif ring.state[row] == FINISHED:  # its members have left the ring, so its kind is unknown
            ring.keep[row] = False
        elif entries[row].get("p2p_seq_id"):
            ring.p2p[row] = True
        before.clear()


def _finish_unclosed_batches(ring: Ring, status: Mapping[int, GroupStatus]) -> None:
    """An active-only dump lists the members of every batch in the ring, and omits a closing entry that finished."""
    pg_id, sequence, p2p = ring.pg_id.tolist(), ring.sequence.tolist(), ring.p2p.tolist()
    numbers = [e.get("p2p_seq_id", 0) if t else s for e, t, s in zip(ring.entries, p2p, sequence, strict=True)]
    batch = list(zip(pg_id, p2p, numbers, strict=True))
    closers = [row for row in range(len(batch)) if ring.call_at(row).op == CLOSING]
    closed = {(pg_id[row], True, ring.entries[row].get("p2p_seq_id")) for row in closers if not ring.keep[row]}
    closed |= {batch[row] for row in closers if ring.keep[row]}
    sizes = Counter(key for key, kept in zip(batch, ring.keep.tolist(), strict=True) if kept and key[2])

    def overtaken(row: int) -> bool:
        """Whether a later op of the entry's group has finished. The counters may be a collective's or a send's."""
        counters = status.get(pg_id[row])
        if not p2p[row] or counters is None or counters.completed <= 0:
            return False
        if counters.completed == counters.enqueued:
            return True
        newest = row == ring.last[pg_id[row]] and numbers[row] == counters.enqueued
        return not newest and (
            numbers[row] <= counters.completed or sequence[row] < counters.completed <= sequence[ring.last[pg_id[row]]]
        )

    unclosed = [row for row, key in enumerate(batch) if key in sizes and key not in closed]
    passed = {row for row in unclosed if overtaken(row)}
    whole_batches = [
        row for row in unclosed if sizes[batch[row]] > 1 and batch[row] != batch[-1]
    ]  # that is being issued
    ring.state[[*passed, *whole_batches]] = FINISHED
    # A batch of one looks like a plain send, which a later one can really overtake. So go by the rank's habits.
    batching = any(key[1] and (sizes[key] > 1 or key in closed) for key in sizes) or len(passed) > _MANY_OVERTAKEN
    ring.doubtful = bool(passed) and not batching
