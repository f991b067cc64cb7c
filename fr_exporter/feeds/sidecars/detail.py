"""A sidecar's detail as ranks on the hub's clock. Any pod can answer, so nothing is taken on trust."""

import dataclasses
import functools
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from fr_exporter.feeds.sidecars import wire
from fr_exporter.feeds.sidecars.discovery import Target
from fr_exporter.model.rank import Group, Probe, Rank
from fr_exporter.model.sight import Sight
from fr_exporter.model.text import clean
from fr_exporter.model.trace import Call, EntryState, Trace

_UNSEEN = Sight.at(0.0)  # each pulse brings the real one


def read_detail(part: wire.Part, target: Target, offset: float) -> dict[int, Rank]:
    """Raises ValueError or msgspec's errors. `offset` puts a time of the sidecar's on our clock."""
    detail = wire.decode_detail(part.detail)
    groups = [_group(group) for group in detail.groups]
    ranks = {rank.rank: rank for rank in (_rank(sent, groups, target, offset) for sent in detail.ranks)}
    if ranks.keys() != {pulse.rank for pulse in part.pulses}:
        raise ValueError("its detail is of other ranks than it lists")
    return ranks


@functools.lru_cache(maxsize=1 << 16)
def _group(sent: Group) -> Group:
    """The same object for every pod that has a member."""
    return sent._replace(members=sent.members or None, description=clean(sent.description))


def _rank(sent: Any, groups: list[Group], target: Target, offset: float) -> Rank:
    if not all(index < len(groups) for index in sent.groups):
        raise ValueError("a rank is in a group that is not listed")
    own = tuple(map(groups.__getitem__, sent.groups))
    labels = {group.label for group in own}
    if not labels.issuperset(sent.positions) or not labels.issuperset(t.group for t in sent.transfers):
        raise ValueError("a rank has a position in a group that it is not in")
    changed: dict[str, Any] = {"groups": own, "probe": _probe(sent.probe or Probe(), target, offset)}
    if sent.trace is not None:
        changed["trace"] = _trace(sent.trace, offset)
    if offset:
        changed["arrivals"] = {label: own._replace(at=own.at + offset) for label, own in sent.arrivals.items()}
        changed["positions"] = {
            label: p._replace(pending=p.pending._replace(called_at=p.pending.called_at + offset))
            if p.pending and p.pending.called_at
            else p
            for label, p in sent.positions.items()
        }
    return Rank(**msgspec.structs.asdict(sent) | changed, seen_at=0.0, idle_seconds=0.0, sight=_UNSEEN)


def _probe(probe: Probe, target: Target, offset: float) -> Probe:
    """What discovery knows of a pod outranks the pod's own word."""
    end = probe.end
    return replace(
        probe,
        host=clean(probe.host),
        gpu_uuid=clean(probe.gpu_uuid),
        pod=clean(target.pod or probe.pod),
        node=clean(target.node or probe.node),
        end=end and end._replace(earliest=end.earliest + offset, latest=end.latest + offset),
    )


def _trace(trace: Trace, offset: float) -> Trace | None:
    columns = (getattr(trace, field.name) for field in dataclasses.fields(trace))
    if any(isinstance(column, np.ndarray) and len(column) != len(trace) for column in columns):
        raise ValueError("a trace's columns differ in length")
    if not len(trace):
        return None
    for column, limit in (
        (trace.group, len(trace.labels)),
        (trace.call, len(trace.calls)),
        (trace.state, len(EntryState)),
    ):
        if column.dtype.kind not in "iu" or column.astype(np.uint64).max() >= limit:
            raise ValueError("a trace refers to a group, call or state that is not listed")
    return replace(trace, calls=_shared(trace.calls), created=trace.created + offset if offset else trace.created)


@functools.lru_cache(maxsize=256)
def _shared(calls: tuple[Call, ...]) -> tuple[Call, ...]:
    """Ranks repeat each other's tables of calls."""
    return calls
