"""Gives a rank its positions, transfers and trace, from its recorder's entries."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fr_exporter.model.dump import Dump
from fr_exporter.model.gap import Gap
from fr_exporter.model.rank import Group, P2POp, Position
from fr_exporter.model.trace import Trace
from fr_exporter.recorder.dumps.document import Document
from fr_exporter.recorder.dumps.fast_unpickle import by_row, shapes_of
from fr_exporter.recorder.dumps.positions import PositionReading, read_group
from fr_exporter.recorder.dumps.ring import FINISHED, Ring
from fr_exporter.recorder.frames import read_frames, read_sites


def add_entries(
    dump: Dump, document: Document, ring: Ring, by_id: Mapping[int, Group], training_thread: str, mixed: Collection[int]
) -> Dump:
    rows, backend = ring.rows_by_group(), ring.backend
    readings = {
        pg_id: read_group(ring, rows[pg_id], row, document.status.get(pg_id))
        for pg_id, row in ring.last.items()
        if pg_id in by_id
    }
    if not readings:
        return dump
    ring.state = np.frombuffer(bytes(ring.states), np.uint8)
    background = _background(ring, {pg_id: rows[pg_id] for pg_id in readings}, training_thread)
    training = [pg_id for pg_id in readings if pg_id not in background]
    ring.keep &= _among(ring, list(readings))
    unfinished = np.flatnonzero(ring.keep & (ring.state < FINISHED) & _among(ring, training)).tolist()

    first_in_queue = _first_in_queue(document, ring, readings, unfinished)
    positions: dict[str, Position] = {}
    transfers: dict[tuple[str, int, int], P2POp] = {}
    first_collective = next((row for row in unfinished if not ring.p2p[row]), math.inf)
    busy = False
    for pg_id, (position, transfer_rows, *_) in readings.items():
        group = by_id[pg_id]
        if position.pending and pg_id == first_in_queue:
            position = position._replace(pending=position.pending._replace(oldest=True))
        if group.comparable:
            positions[group.label] = position
        elif position.pending:
            busy = busy or pg_id in training
        for row in transfer_rows if pg_id in training else ():
            call = ring.call_at(row)
            if call.peer is None or group.members is None or call.peer >= len(group.members):
                busy = True
            else:
                ends = (dump.rank.rank, group.members[call.peer])
                source, destination = ends if call.op == "send" else ends[::-1]
                key = (group.label, source, destination)
                queued = row > first_collective if backend.on_device else _may_have_arrived(ring, row)
                oldest = transfers.get(key) or P2POp(*key, 0, position.timeout, queued)
                transfers[key] = oldest._replace(number=oldest.number + 1)

    progressed_at = max((readings[pg_id].progressed_at for pg_id in training), default=-math.inf)
    shown = unfinished[0] if unfinished else max(ring.last[pg_id] for pg_id in training or readings)
    rank = replace(
        dump.rank,
        idle_seconds=max(dump.rank.seen_at - progressed_at, 0.0),
        positions=positions,
        transfers=tuple(transfers.values()),
        busy=busy,
        background=frozenset(by_id[pg_id].label for pg_id in background),
        partial=any(reading.partial for pg_id, reading in readings.items() if pg_id not in mixed),
        trace=_trace(ring, {pg_id: by_id[pg_id].label for pg_id in sorted(readings)}),
        last_call=read_frames(ring.entries[shown].get("frames") or ()),
    )
    # Where sends and receives leave no entry, they show only as an `op_id` that runs ahead.
    ahead = {
        by_id[pg_id].label
        for pg_id, reading in readings.items()
        if not backend.queries_events
        and ring.entries[ring.last[pg_id]].get("op_id", 0) + backend.hooked > reading.position.enqueued
    }
    with_p2p = {by_id[pg_id].label for pg_id, reading in readings.items() if reading.has_p2p}
    if backend.hooked and ring.gapless:
        with_p2p |= {by_id[pg_id].label for pg_id in readings if _has_gaps(ring, rows[pg_id])}
    if ahead and not backend.records_transfers:
        rank = replace(rank, unrecorded_transfers=True)
    # A dump has no stack. So if the rank's history has a kind of wait that leaves no entry, it may be in one now.
    gaps = {
        Gap.UNRECORDED_FINISH: backend.retires_at_issue,
        Gap.UNCLEAR_TRANSFER: ring.doubtful,
        Gap.GRAPH_REPLAY: rank.partial,
        Gap.UNRECORDED_TRANSFER: rank.unrecorded_transfers,
    }
    rank = replace(rank, gaps=frozenset(gap for gap, applies in gaps.items() if applies))
    return replace(dump, rank=rank, with_p2p=frozenset(with_p2p | ahead))


def _has_gaps(ring: Ring, rows: list[int]) -> bool:
    """Whether the group's sequence numbers have gaps, which the other half of a mixed group has taken."""
    first = 1 if ring.entries[0].get("record_id") == 0 else ring.sequences[rows[0]]
    return ring.sequences[rows[-1]] - first >= len(rows)


def _may_have_arrived(ring: Ring, row: int) -> bool:
    """Whether a send or receive on the CPU may be over, although it only shows as finished once it is waited for."""
    return row != len(ring.entries) - 1 and ring.entries[0].get("record_id") != 0


def _first_in_queue(
    document: Document, ring: Ring, readings: Mapping[int, PositionReading], unfinished: list[int]
) -> int | None:
    """The group whose collective is the oldest unfinished op, unless the queue may be deeper than the ring."""
    if not unfinished or ring.p2p[unfinished[0]]:
        return None
    if not ring.gapless:
        for pg_id, counters in document.status.items():
            reading = readings.get(pg_id)
            head = reading.position.pending if reading else None
            if reading is None and counters.enqueued != counters.completed:
                return None
            if reading and head and not reading.has_p2p and head.sequence > reading.position.confirmed + 1:
                return None
            if reading and reading.has_p2p and counters.started not in (-1, counters.completed):
                return None  # its GPU is inside a send or receive, whose entry the ring may have lost
    return int(ring.pg_id[unfinished[0]])


def _among(ring: Ring, ids: list[int]) -> Any:
    return True if len(ids) == len(ring.last) else np.isin(ring.pg_id, ids)


def _background(ring: Ring, rows: Mapping[int, list[int]], training_thread: str) -> set[int]:
    """The groups that no training thread uses. Those threads are the probe's choice, the busiest, the first and
    autograd's."""
    threads = ring.threads
    if not threads or not ring.gapless:
        return set()
    uses = Counter(threads)
    training = {training_thread, uses.most_common(1)[0][0], threads[0] if ring.entries[0].get("record_id") == 0 else ""}
    training |= {t for t in uses if str(ring.entries[threads.index(t)].get("thread_name")).startswith("pt_autograd")}
    return {pg_id for pg_id, own in rows.items() if own and training.isdisjoint(map(threads.__getitem__, own))}


def _trace(ring: Ring, labels: Mapping[int, str]) -> Trace:
    keep = slice(None) if ring.keep.all() else ring.keep
    sites, site = read_sites(shapes_of(ring.entries))
    return Trace(
        labels=tuple(labels.values()),
        calls=tuple(ring.calls),
        group=np.searchsorted(list(labels), ring.pg_id[keep]).astype(np.int16),
        call=ring.call[keep],
        sequence=np.where(ring.p2p, 0, ring.sequence)[keep],
        created=ring.created[keep],
        duration=ring.durations()[keep],
        state=ring.state[keep],
        from_start=ring.entries[0].get("record_id") == 0,
        gapless=ring.gapless,
        lasted=_lasted(ring)[keep] if ring.backend.notice_seconds else None,
        sites=sites,
        site=None if site is None else by_row(ring.entries, site)[keep],
    )


def _lasted(ring: Ring) -> Any:
    noticed = np.nan_to_num(ring.numbers("time_discovered_completed_ns")) / 1e9
    return np.maximum(noticed - ring.created - ring.backend.notice_seconds, 0.0).astype(np.float32)
