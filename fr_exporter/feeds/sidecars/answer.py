"""The sidecar's side: its own ranks, as observed and not as judged."""

import dataclasses
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from fr_exporter.feeds.sidecars import wire
from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import Ending, Group, Rank
from fr_exporter.model.trace import EntryState, Trace

_WANT = re.compile(r"(?:^|&)want=([0-9]{1,10})\.([0-9]{1,10})\.([0-9]{1,10})")
_USUAL_STATES = ("running", "sleeping")


def answer(observations: Iterable[Observation], query: str, now: float) -> bytes:
    wants = {int(found[0]): wire.Want(*map(int, found)) for found in _WANT.findall(query)}
    return wire.encode(wire.Reply(wire.VERSION, now, [_part(seen, wants) for seen in observations if seen.world.ranks]))


def _part(seen: Observation, wants: Mapping[int, wire.Want]) -> wire.Part:
    ranks = seen.world.ranks.values()
    pulses = [_pulse(rank) for rank in ranks]
    part = wire.Part(seen.name, seen.label, seen.world.size, pulses, seen.attempt, seen.started_at, seen.samples)
    if want := wants.get(wire.world_id(seen.name, seen.label)):
        groups = {group: index for index, group in enumerate(dict.fromkeys(g for r in ranks for g in r.groups))}
        detail = wire.encode(wire.Detail(list(groups), [_rank(rank, groups, want.rows) for rank in ranks]))
        part.stamp = zlib.crc32(detail) or 1
        if part.stamp != want.stamp:
            part.detail = msgspec.Raw(detail)
    return part


def _pulse(rank: Rank) -> wire.Pulse:
    probe = rank.probe
    return wire.Pulse(
        rank.rank,
        rank.sight.earliest,
        rank.seen_at,
        rank.idle_seconds,
        probe.silent_seconds if probe else 0.0,
        rank.timeout,
        plain=probe is None or (probe.recorder == "on" and not probe.pause and not probe.end),
        ended=rank.end and rank.end.how is Ending.CLEAN,
    )


def _rank(rank: Rank, groups: Mapping[Group, int], rows: int) -> object:
    """Without the figures that never rest, so that the stamp stays the same for as long as the rank stands still."""
    fields = {name: getattr(rank, name) for name in wire.WireRank.__struct_fields__}
    fields |= {"groups": [groups[group] for group in rank.groups], "trace": rank.trace and _tail(rank.trace, rows)}
    if probe := rank.probe:
        odd = probe.usage if probe.usage and probe.usage.state not in _USUAL_STATES else None
        usage = odd and odd._replace(cpu_seconds=0.0, resident_bytes=0)
        fields["probe"] = replace(probe, silent_seconds=0.0, waiting_seconds=None, cpu_seconds=None, usage=usage)
    return wire.WireRank(**fields)


def _tail(trace: Trace, rows: int) -> Trace | None:
    """The last `rows` entries, and more where the oldest unfinished one would have too few before it."""
    (unfinished,) = (trace.state < EntryState.FINISHED).nonzero()
    start = min([len(trace) - rows, *(unfinished[:1] - rows // 2).tolist()])
    if start <= 0 or not rows:
        return trace if rows else None
    fields = {field.name: getattr(trace, field.name) for field in dataclasses.fields(trace)}
    columns: dict[str, Any] = {
        name: column[start:] for name, column in fields.items() if isinstance(column, np.ndarray)
    }
    return replace(trace, from_start=False, **columns)
