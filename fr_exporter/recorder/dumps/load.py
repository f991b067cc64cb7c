"""Loads a file's bytes as a Dump, whether PyTorch or the probe wrote it."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from fr_exporter import backends
from fr_exporter.backends import TORCHCOMMS
from fr_exporter.model.dump import Dump, Origin
from fr_exporter.model.gap import Gap
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Position, Probe, Rank
from fr_exporter.model.sight import Sight
from fr_exporter.model.text import clean
from fr_exporter.model.trace import Trace
from fr_exporter.recorder.dumps.decode import decode
from fr_exporter.recorder.dumps.document import Document, read_document
from fr_exporter.recorder.dumps.fast_unpickle import decode_by_shape
from fr_exporter.recorder.dumps.ranks import read_dump
from fr_exporter.recorder.dumps.torchcomms import read_torchcomms
from fr_exporter.recorder.frames import with_listed_stacks
from fr_exporter.recorder.hooked import unshare
from fr_exporter.recorder.live.checked import checked
from fr_exporter.recorder.live.rank import with_stack
from fr_exporter.recorder.live.schema import SnapshotHead
from fr_exporter.recorder.live.sections import Identity, read_identity, read_pause, read_stack
from fr_exporter.recorder.refusal import Limits, Refused
from fr_exporter.stats.layout import SNAPSHOT_KEY, SNAPSHOT_VERSION

_SNAPSHOT = backends.NCCL._replace(name="probe")  # has any number of recorders, and states its members


def load(data: bytes, rank: int, seen_at: float, limits: Limits) -> Dump:
    """Loads a dump or snapshot. Raises Refused, and nothing else short of MemoryError."""
    raw = decode_by_shape(data) or decode(data)
    try:
        if isinstance(raw, dict) and SNAPSHOT_KEY in raw:
            return _from_snapshot(raw, seen_at, limits)
        if rank >= limits.ranks:
            raise Refused(
                "limit", f"the number in its name is over the limit of {limits.ranks} ranks; see --dump-pattern"
            )
        document = read_document(raw, limits)
        if document.backend is TORCHCOMMS:
            return read_torchcomms(document, rank, seen_at)
        return read_dump(document, rank, seen_at, limits)
    except RecursionError:
        raise Refused("limit", "nested deeper than the limit of about 1,000 levels") from None
    except KeyError as error:
        raise Refused("malformed", clean(f"the field {error} is missing", 200)) from None
    except (TypeError, ValueError, AttributeError, IndexError, ArithmeticError) as error:
        raise Refused("malformed", clean(f"a field has the wrong type or value: {error}", 200)) from None


def _from_snapshot(raw: dict[str, Any], seen_at: float, limits: Limits) -> Dump:
    if raw[SNAPSHOT_KEY] != SNAPSHOT_VERSION:
        if type(version := raw[SNAPSHOT_KEY]) is not int:
            raise TypeError(f"the snapshot's version is {version!r}, and not a whole number")
        raise Refused("malformed", f"snapshot version {version}; this release reads version {SNAPSHOT_VERSION}")
    identity, head = read_identity(raw["rank"]), checked(raw, SnapshotHead)
    taken_at, calls = head.at, head.calls
    documents = _documents(raw, identity, limits)
    mixed = _separate_halves(documents, identity, calls)
    if raw["rank"].get("reconfigured"):
        mixed |= {entry["pg_id"] for document in documents for entry in document.entries or ()}
    thread = str(raw.get("thread") or identity.thread)
    parts = []
    for document in documents:
        declared = [group for group in identity.declared if group.backend.name == document.backend.name]
        shared = mixed if document.backend.hooked else ()
        parts.append(read_dump(document, identity.rank, taken_at, limits, declared, thread, shared))

    seen_at = max(seen_at, taken_at)  # the probe touches the file for as long as the stall lasts
    positions = {label: position for part in parts for label, position in part.rank.positions.items()}
    positions |= _one_queue([part for part in parts if part.recorder.on_device])
    never_called = {
        group.label: Position(0, 0)
        for declared_group, group in zip(identity.declared, identity.groups, strict=True)
        if calls.get(declared_group.key) == 0
    }
    captured = any(  # a capture raises the group's number and leaves no entry
        own.backend.hooked and own.backend.numbers_collectives and calls.get(own.key, 0) > positions[label].enqueued
        for own, (label, *_) in zip(identity.declared, identity.groups, strict=True)
        if label in positions
    )
    pause = read_pause(raw["pause"]) if raw.get("pause") else None
    rank = Rank(
        identity.rank,
        seen_at,
        head.idle + seen_at - taken_at,
        identity.groups,
        never_called | positions,
        transfers=tuple(transfer for part in parts for transfer in part.rank.transfers),
        unplaced=tuple(counter for part in parts for counter in part.rank.unplaced),
        busy=any(part.rank.busy for part in parts),
        background=identity.background.union(*(part.rank.background for part in parts)),
        partial=captured or any(part.rank.partial for part in parts),
        unrecorded_transfers=any(part.rank.unrecorded_transfers for part in parts),
        trace=_merge([part.rank.trace for part in parts if part.rank.trace]),
        sight=Sight.at(seen_at),
        probe=Probe(
            host=clean(str(raw.get("host", ""))),
            local_rank=identity.local_rank,
            gpu_uuid=identity.gpu_uuid,
            pause=pause.reason if pause and pause.until > seen_at else "",
        ),
    )
    if raw.get("stack"):
        rank = with_stack(rank, read_stack(raw["stack"]))
    gaps = frozenset().union(*(part.rank.gaps for part in parts))
    rank = replace(
        rank, gaps=rank.gaps | (gaps & {Gap.UNCLEAR_TRANSFER, Gap.UNRECORDED_FINISH} if rank.stack else gaps)
    )
    if raw.get("syncing"):
        rank = replace(rank, hidden_wait=HiddenWait.WEIGHT_SYNC)
    return Dump(
        rank,
        identity.size,
        recorder=_SNAPSHOT,
        links={key: name for part in parts for key, name in part.links.items()},
        counted=frozenset().union(*(part.counted for part in parts)),
        with_p2p=frozenset().union(*(part.with_p2p for part in parts)),
        origin=Origin(clean(str(raw.get("job", ""))), identity.world, identity.attempt, head.progress, taken_at),
    )


def _documents(raw: dict[str, Any], identity: Identity, limits: Limits) -> list[Document]:
    """A snapshot's recorders, without the entries of the process's earlier worlds."""
    rows = {group.backend.name: group.backend for group in identity.declared}
    documents = []
    for name, data in raw["recorders"].items():
        document = read_document(with_listed_stacks(decode(data)), limits, rows.get(name) or backends.find(name))
        if earlier := set(raw["rank"].get("earlier_ids", {}).get(name, ())):
            entries = [entry for entry in document.entries or () if entry["pg_id"] not in earlier]
            status = {pg_id: counters for pg_id, counters in document.status.items() if pg_id not in earlier}
            document = replace(document, entries=entries, status=status)
        if raw["rank"].get("reconfigured"):  # the group lives on, and only its collectives count from 1 again
            entries = [e for e in document.entries or () if e["time_created_ns"] >= identity.started_at * 1e9]
            document = replace(document, entries=entries, status={})
        documents.append(document)
    return documents


def _separate_halves(documents: list[Document], identity: Identity, calls: dict[str, int]) -> set[int]:
    """The hook's ids of the groups that have two backends in use."""
    hooked = [document for document in documents if document.backend.hooked]
    mixed: set[int] = set()
    for device, host in itertools.combinations(hooked, 2):
        own = {d.name: calls.get(d.key, 0) for d in identity.declared if d.backend == host.backend}
        mixed |= unshare(device, host, own)
    used_natively = {d.name for d in identity.declared if not d.backend.hooked and calls.get(d.key)}
    if used_natively:
        entries = (entry for document in hooked for entry in document.entries or ())
        mixed |= {entry["pg_id"] for entry in entries if entry["process_group"][0] in used_natively}
    return mixed


def _one_queue(parts: list[Dump]) -> dict[str, Position]:
    """The positions whose collective is oldest in its own recorder, but has another recorder's before it. With
    nccl-lazy a device has two recorders and one queue."""
    heads = sorted(
        (position.pending.called_at or 0.0, label, position._replace(pending=position.pending._replace(oldest=False)))
        for part in parts
        for label, position in part.rank.positions.items()
        if position.pending and position.pending.oldest
    )
    return {label: position for _, label, position in heads[1:]}


def _merge(traces: list[Trace]) -> Trace | None:
    """Merges a rank's traces, in the order of the calls."""
    if len(traces) < 2:
        return traces[0] if traces else None
    traces = [t if t.sites else replace(t, sites=((),), site=np.zeros(len(t), np.int16)) for t in traces]
    order = np.argsort(np.concatenate([trace.created for trace in traces]), kind="stable")

    def column(name: str, table: str = "") -> Any:
        shifts = np.cumsum([0, *(len(getattr(trace, table)) if table else 0 for trace in traces)]).tolist()
        return np.concatenate([getattr(trace, name) + shift for trace, shift in zip(traces, shifts, strict=False)])[
            order
        ]

    return Trace(
        labels=tuple(label for trace in traces for label in trace.labels),
        calls=tuple(call for trace in traces for call in trace.calls),
        group=column("group", "labels"),
        call=column("call", "calls"),
        sequence=column("sequence"),
        created=column("created"),
        duration=column("duration"),
        state=column("state"),
        from_start=all(trace.from_start for trace in traces),
        gapless=any(trace.gapless for trace in traces),
        lasted=np.concatenate([trace.surely_lasted for trace in traces])[order],
        sites=tuple(site for trace in traces for site in trace.sites),
        site=column("site", "sites"),
    )
