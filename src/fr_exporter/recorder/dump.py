"""From one recorder's document to a Rank."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fr_exporter.model.rank import Group, Position, Rank, Transfer
from fr_exporter.model.text import clean
from fr_exporter.model.trace import Frame, Trace
from fr_exporter.recorder.document import Document, check_groups
from fr_exporter.recorder.groups import DEFAULT, GLOO, Declared, label_groups
from fr_exporter.recorder.links import current_links, pair_in_order
from fr_exporter.recorder.positions import Reading, position_from_counters, read_group
from fr_exporter.recorder.refusal import Limits
from fr_exporter.recorder.ring import FINISHED, Ring, read_ring

MAX_FRAMES = 48
UNKNOWN_BACKEND = "nccl"


class Origin(NamedTuple):
    """Of a snapshot that the probe took."""

    job: str
    world: str
    attempt: str
    progress: int  # the probe's count of changes when it was taken
    taken_at: float


@dataclass(frozen=True, slots=True, eq=False)
class Dump:
    """A rank as one file shows it, with what its world's other files may yet correct."""

    rank: Rank
    size: int = 0  # of the world, where stated
    replica: int = 0
    backend: str = ""  # empty where no entry says, and labels carry a guess
    recording: bool = True
    links: Mapping[tuple[str, int], str] = field(default_factory=dict)  # backend and pg_id: group name
    counted: frozenset[str] = frozenset()  # groups placed by their counters alone
    with_p2p: frozenset[str] = frozenset()
    complete: bool = False  # a group that has no position has never been called
    origin: Origin | None = None


def read_dump(
    document: Document,
    number: int,
    seen_at: float,
    limits: Limits,
    declared: Sequence[Declared] | None = None,
    training_thread: str = "",
) -> Dump:
    """`declared` and `training_thread` are what a probe knows better than the recorder."""
    ring = read_ring(document.entries, document.status) if document.entries else None
    check_groups(len(ring.last) if ring else 0, limits)
    backend = _backend(document, ring)
    named = {pg_id: ring.entries[row]["process_group"] for pg_id, row in ring.last.items()} if ring else {}
    links = current_links({pg_id: str(name) for pg_id, (name, _) in named.items()}, DEFAULT)
    stale = named.keys() - links.keys()

    size, replica = _world_size(document, backend), 0
    from_probe = declared is not None
    if declared is None:
        config = {} if backend == GLOO else dict(document.config)  # gloo's is one entry with useless ranks
        if backend != GLOO and 0 < size <= number:  # torchft: named by global rank, with replica-local members
            replica, number = divmod(number, size)
        if config and all(name.isdecimal() and len(name) < 10 for name in config):
            links = pair_in_order(document.status.keys() - stale, sorted(config, key=int), links)
        config = {str(name): (str(description), None) for name, description in named.values()} | config
        declared = [Declared(backend or UNKNOWN_BACKEND, name, *group) for name, group in config.items()]
    groups = dict(zip((d.name for d in declared), label_groups(number, declared), strict=True))
    links = {pg_id: name for pg_id, name in links.items() if name in groups}
    if document.legacy:
        groups = _distrust_legacy(groups, links, ring)

    own_links = {(backend, pg_id): name for pg_id, name in links.items()} if from_probe else {}
    dump = Dump(Rank(number, seen_at, math.inf), size, replica, backend, links=own_links)
    by_id = {pg_id: groups[name] for pg_id, name in links.items()}
    if ring:
        dump = _add_entries(dump, document, ring, by_id, training_thread)
    dump = _add_counters(dump, document, ring, by_id, stale)
    recording = bool(ring or document.status or document.config)
    return replace(dump, rank=replace(dump.rank, groups=tuple(groups.values())), recording=recording)


def _backend(document: Document, ring: Ring | None) -> str:
    if ring:
        return ring.backends[ring.call[-1]] or UNKNOWN_BACKEND
    return GLOO if list(document.config) == [""] else ""


def _world_size(document: Document, backend: str) -> int:
    """For gloo a lower bound: its one `pg_config` entry is overwritten by each new group."""
    members = document.config.get("" if backend == GLOO else DEFAULT, ("", None))[1]
    return 0 if members is None else 1 + (members[-1] if isinstance(members, range) else max(members))


def _distrust_legacy(groups: dict[str, Group], links: Mapping[int, str], ring: Ring | None) -> dict[str, Group]:
    """Before format 2, sends and receives share the collectives' counter, and torch 2.2 names no members."""
    mixed = {links.get(pg_id) for pg_id in set(ring.pg_id[ring.p2p].tolist())} if ring else set()
    return {
        name: group._replace(comparable=False)
        if name in mixed or (group.members is None and name != DEFAULT)
        else group
        for name, group in groups.items()
    }


def _add_entries(dump: Dump, document: Document, ring: Ring, by_id: Mapping[int, Group], training_thread: str) -> Dump:
    rows = ring.rows_by_group()
    readings = {
        pg_id: read_group(ring, rows[pg_id], row, document.status.get(pg_id), by_id[pg_id].on_device)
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
    transfers: Counter[tuple[str, int, int, float | None]] = Counter()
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
                transfers[group.label, source, destination, position.timeout] += 1

    progressed_at = max((readings[pg_id].progressed_at for pg_id in training), default=-math.inf)
    shown = unfinished[0] if unfinished else max(ring.last[pg_id] for pg_id in training or readings)
    rank = replace(
        dump.rank,
        idle_seconds=max(dump.rank.seen_at - progressed_at, 0.0),
        positions=positions,
        transfers=tuple(Transfer(g, s, d, count, timeout) for (g, s, d, timeout), count in transfers.items()),
        busy=busy,
        hidden_wait="its dump leaves open whether a send or receive has finished" if ring.doubtful else "",
        background=frozenset(by_id[pg_id].label for pg_id in background),
        partial=any(reading.partial for reading in readings.values()),
        trace=_trace(ring, {pg_id: by_id[pg_id].label for pg_id in sorted(readings)}),
        last_call=read_frames(ring.entries[shown].get("frames") or ()),
    )
    unrecorded = {  # on gloo, sends and receives show only as an `op_id` that runs ahead
        by_id[pg_id].label
        for pg_id, reading in readings.items()
        if not by_id[pg_id].on_device and ring.entries[ring.last[pg_id]].get("op_id", 0) > reading.position.enqueued
    }
    with_p2p = {by_id[pg_id].label for pg_id, reading in readings.items() if reading.has_p2p}
    rank = replace(rank, unrecorded_transfers=bool(unrecorded))
    return replace(dump, rank=rank, with_p2p=frozenset(with_p2p | unrecorded))


def _first_in_queue(
    document: Document, ring: Ring, readings: Mapping[int, Reading], unfinished: list[int]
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
    """Groups that neither autograd nor the training thread uses. Unless it is given, that is the busiest or first."""
    threads = ring.threads
    if (
        not threads
        or not (training_thread or ring.gapless)
        or threads.count(training_thread or threads[0]) == len(threads)
    ):
        return set()
    uses = Counter(threads)
    training = {uses.most_common(1)[0][0], threads[0] if ring.entries[0].get("record_id") == 0 else ""}
    if training_thread:
        training = {training_thread}
    training |= {t for t in uses if str(ring.entries[threads.index(t)].get("thread_name")).startswith("pt_autograd")}
    return {pg_id for pg_id, own in rows.items() if own and training.isdisjoint(map(threads.__getitem__, own))}


def _trace(ring: Ring, labels: Mapping[int, str]) -> Trace:
    keep = slice(None) if ring.keep.all() else ring.keep
    return Trace(
        labels=tuple(labels.values()),
        calls=tuple(ring.calls),
        group=np.searchsorted(list(labels), ring.pg_id[keep]).astype(np.int16),
        call=ring.call[keep],
        sequence=np.where(ring.p2p, 0, ring.sequence)[keep],
        created=ring.created[keep],
        duration=ring.durations()[keep],
        state=ring.state[keep],
        from_start=ring.gapless and ring.entries[0].get("record_id") == 0,
        gapless=ring.gapless,
    )


def _add_counters(
    dump: Dump, document: Document, ring: Ring | None, by_id: Mapping[int, Group], stale: set[int]
) -> Dump:
    """Places the groups that have counters and no entries."""
    rank, used = dump.rank, ring.last if ring else {}
    # Where the dump lists all that is unfinished, a counter that lags merely trails.
    all_finished = document.entries is not None and not (ring and ring.gapless and dump.backend != GLOO)
    from_start = bool(rank.trace and rank.trace.from_start)
    placed, unplaced, busy = {}, [], rank.busy
    for pg_id, counters in document.status.items():
        if pg_id in used or pg_id in stale:
            continue
        position = position_from_counters(counters, all_finished=all_finished)
        if pg_id in by_id and by_id[pg_id].comparable and counters.enqueued >= 0:
            placed[by_id[pg_id].label] = position
        else:
            unplaced.append(position.enqueued)
            busy = busy or position.pending is not None
    rank = replace(rank, positions={**rank.positions, **placed}, unplaced=tuple(unplaced), busy=busy)
    if not ring and rank.unfinished:
        rank = replace(rank, idle_seconds=0.0)  # counters have no times, so they cannot show a long wait
    complete = not unplaced and (from_start or bool(document.status) or (not ring and not document.legacy))
    return replace(dump, rank=rank, counted=frozenset(placed), complete=complete)


def read_frames(frames: Sequence[Mapping[str, Any]]) -> tuple[Frame, ...]:
    return tuple(
        Frame(
            clean(str(frame.get("name", "?"))), clean(str(frame.get("filename", "?")), 256), int(frame.get("line", 0))
        )
        for frame in frames[:MAX_FRAMES]
    )
