"""Converts a sidecar's detail to ranks on the hub's clock. Any pod can answer, so nothing is taken on trust."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fr_exporter import backends
from fr_exporter.feeds.sidecars.discovery import Target
from fr_exporter.model.dump import Dump, Origin
from fr_exporter.model.gap import Gap
from fr_exporter.model.gpu import Gpu, Queue
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.outside import OutsideStack
from fr_exporter.model.rank import (
    EarlierWait,
    End,
    Ending,
    Group,
    GroupSetupCall,
    Members,
    P2POp,
    Pending,
    Position,
    Probe,
    Rank,
    Setup,
    Usage,
)
from fr_exporter.model.sight import Sight
from fr_exporter.model.text import clean
from fr_exporter.model.trace import Call, EntryState, Frame, Signature, Trace
from fr_exporter.view import schema

_UNSEEN = Sight.at(0.0)  # each pulse brings the real one
_RECORDERS = {row.name: row for row in (backends.UNNAMED, backends.TORCHCOMMS)}
_WAITS = {wait.value: wait for wait in HiddenWait}
_GAPS = {gap.value: gap for gap in Gap}


def read_detail(data: bytes, numbers: set[int], target: Target, offset: float) -> dict[int, Rank]:
    """Raises ValueError or msgspec's errors. `offset` puts a time of the sidecar's on our clock."""
    detail = schema.decode_detail(data)
    groups = [_group(group) for group in detail.groups]
    ranks = {sent.rank: _rank(sent, groups, target, offset) for sent in detail.ranks}
    if ranks.keys() != numbers:
        raise ValueError("its detail is of other ranks than it lists")
    return ranks


def read_dumps(sent: schema.DumpDetail) -> tuple[Dump, ...]:
    """Their times stay as the files have them, as they would for an exporter that read the files itself."""
    detail, dumps = schema.decode_detail(sent.ranks), []
    groups = [_group(group) for group in detail.groups]
    for own, file in zip(detail.ranks, sent.files, strict=True):
        if own.rank != file.rank:
            raise ValueError("its dumps are of other ranks than it lists")
        rank = _rank(own, groups, Target(""), 0.0)
        rank = replace(rank, seen_at=file.seen_at, idle_seconds=file.idle_seconds, sight=Sight.at(file.seen_at))
        rank = rank if own.probe else replace(rank, probe=None)
        recorder = _RECORDERS.get(file.recorder) or backends.find(file.recorder, file.hooked)
        origin = None if file.attempt is None else Origin("", "", clean(file.attempt), 0, file.seen_at)
        dumps.append(
            Dump(rank, file.size, 0, recorder, file.recording, {}, file.counted, file.with_p2p, file.complete, origin)
        )
    return tuple(dumps)


def read_gpu(sent: schema.Gpu | None) -> Gpu | None:
    return Gpu(Queue(sent[0]), *sent[1:]) if sent else None


def _rank(sent: schema.Rank, groups: list[Group], target: Target, offset: float) -> Rank:
    if not all(index < len(groups) for index in sent.groups):
        raise ValueError("a rank is in a group that is not listed")
    own, transfers = tuple(map(groups.__getitem__, sent.groups)), tuple(starmap(P2POp, sent.transfers))
    labels = {group.label for group in own}
    if not labels.issuperset(sent.positions) or not labels.issuperset(t.group for t in transfers):
        raise ValueError("a rank has a position in a group that it is not in")
    earlier = sent.earlier_wait
    return Rank(
        rank=sent.rank,
        seen_at=0.0,
        idle_seconds=0.0,
        sight=_UNSEEN,
        groups=own,
        positions={label: _position(position, offset) for label, position in sent.positions.items()},
        transfers=transfers,
        unplaced=sent.unplaced,
        busy=sent.busy,
        hidden_wait=_WAITS.get(sent.hidden_wait or ""),
        gaps=_gaps((sent.hidden_wait, *sent.gaps)),
        background=sent.background,
        partial=sent.partial,
        unrecorded_transfers=sent.unrecorded_transfers,
        trace=_trace(sent.trace, offset) if sent.trace else None,
        last_call=_frames(sent.last_call),
        stack=_frames(sent.stack),
        probe=_probe(sent.probe or schema.Probe(), target, offset),
        gpu=read_gpu(sent.gpu),
        setup=_setup(*sent.setup) if sent.setup else None,
        still_since=sent.still_since,
        in_host_call=sent.in_host_call,
        handles_sigterm=sent.handles_sigterm,
        earlier_wait=EarlierWait(_WAITS.get(earlier[0], HiddenWait.HANDLE), earlier[1]) if earlier else None,
    )


@functools.lru_cache(maxsize=256)
def _gaps(names: Iterable[str | None]) -> frozenset[Gap]:
    """A name that only a newer sidecar knows may be the one that clears the rank, so it counts as a gap."""
    return frozenset(_GAPS.get(name, Gap.UNKNOWN) for name in names if name and name not in _WAITS)


@functools.lru_cache(maxsize=1 << 16)
def _group(sent: schema.Group) -> Group:
    """Converts a group. Every pod that has a member of it gets the same object."""
    return Group(sent[0], clean(sent[1]), _members(sent[2] or ()) or None, *sent[3:])


def _members(sent: schema.Members) -> Members:
    return range(sent.start, sent.stop, sent.step) if isinstance(sent, schema.Span) else sent


def _setup(entered: dict[str, int], inside: schema.Meeting | None, starting: bool) -> Setup:
    return Setup(entered, GroupSetupCall(inside[0], inside[1], _members(inside[2])) if inside else None, starting)


def _position(sent: schema.Position, offset: float) -> Position:
    pending = None
    if head := sent[4]:
        pending = Pending(head[0], _call(head[1]) if head[1] else None, *head[2:5], head[5] and head[5] + offset)
    return Position(*sent[:4], pending, sent[5])


def _probe(sent: schema.Probe, target: Target, offset: float) -> Probe:
    """Converts a probe's facts. The pod and node from discovery outrank the pod's own word."""
    end, outside = None, sent.outside
    if sent.end:
        how, earliest, latest, detail = sent.end
        end = End(Ending(how), earliest + offset, latest + offset, detail, sent.exit_status, _frames(sent.end_frames))
    return Probe(
        host=clean(sent.host),
        local_rank=sent.local_rank,
        gpu_uuid=clean(sent.gpu_uuid),
        recorder=sent.recorder,
        dump_path=sent.dump_path,
        dump_visible=sent.dump_visible,
        busy=sent.busy,
        pause=sent.pause,
        end=end,
        usage=Usage(*sent.usage) if sent.usage else None,
        problem=sent.problem,
        pid=sent.pid,
        pod=clean(target.pod or sent.pod),
        node=clean(target.node or sent.node),
        launch=sent.launch,
        outside=OutsideStack(outside.pid, outside.of_worker, _frames(outside.frames), outside.problem)
        if outside
        else None,
    )


def _trace(sent: schema.Trace, offset: float) -> Trace | None:
    def column(values: schema.Column) -> NDArray[Any]:
        found = np.frombuffer(values[1], values[0])
        if len(found) != len(sent.state[1]):
            raise ValueError("a trace's columns differ in length")
        return found

    group, call, state = map(column, (sent.group, sent.call, sent.state))
    if not len(state):
        return None
    site = column(sent.site) if sent.site else None
    for indices, table in ((group, sent.labels), (call, sent.calls), (state, EntryState), (site, sent.sites)):
        if indices is not None and (indices.dtype.kind not in "iu" or indices.astype(np.uint64).max() >= len(table)):
            raise ValueError("a trace refers to a group, call, state or line that is not listed")
    return Trace(
        labels=sent.labels,
        calls=_calls(sent.calls),
        group=group,
        call=call,
        sequence=column(sent.sequence),
        created=column(sent.created) + offset if offset else column(sent.created),
        duration=column(sent.duration),
        state=state,
        from_start=sent.from_start,
        gapless=sent.gapless,
        lasted=column(sent.lasted) if sent.lasted else None,
        sites=tuple(map(_frames, sent.sites)),
        site=site,
    )


# Ranks repeat each other's calls and stacks, so these three give them one object to share.
@functools.lru_cache(maxsize=4096)
def _call(sent: schema.Call) -> Call:
    return Call(Signature(*sent[0]), *sent[1:])


@functools.lru_cache(maxsize=256)
def _calls(sent: tuple[schema.Call, ...]) -> tuple[Call, ...]:
    return tuple(map(_call, sent))


@functools.lru_cache(maxsize=256)
def _frames(sent: tuple[schema.Frame, ...]) -> tuple[Frame, ...]:
    return tuple(starmap(Frame, sent))
