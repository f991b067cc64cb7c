"""Keeps what the hub knows of one sidecar from its answers so far."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from fr_exporter.feeds.sidecars.detail import read_detail, read_dumps, read_gpu
from fr_exporter.feeds.sidecars.discovery import Target
from fr_exporter.model.dump import Dump
from fr_exporter.model.gpu import Gpu
from fr_exporter.model.rank import Probe, Rank
from fr_exporter.model.records import RunningSync, SyncStatus
from fr_exporter.model.sight import Sight
from fr_exporter.model.text import clean
from fr_exporter.recorder.refusal import Refused
from fr_exporter.view import schema

Key = tuple[str, str, str]  # training job, world, namespace
_MOST_WORLDS = 256
_MOST_ACTORS = 32


class Unanswered(Refused):
    """Nothing came back from the sidecar's host, not even a refusal of the connection."""


@dataclass(frozen=True, slots=True, eq=False)
class WorldShard:
    """One sidecar's ranks of one world, as of its last answer."""

    sidecar: "SidecarState"
    part: schema.WorldPart
    offset: float  # puts a time of the sidecar's on our clock
    error: float  # how far off that can be
    probes: Mapping[int, Probe]  # as of the last detail
    detail: Mapping[int, Rank] | None  # where it came with this answer, or this answer confirmed it
    waiting: Mapping[int, Gpu | None]  # the ranks that seem only to wait

    @property
    def looked_at(self) -> float:
        return min(pulse.looked_at for pulse in self.part.pulses) + self.offset

    @property
    def started_at(self) -> float | None:
        return self.part.started_at and self.part.started_at + self.offset

    def ranks(self, *, in_full: bool, folded: bool = False) -> list[Rank]:
        """The shard's ranks. Without `in_full`, each has only its identity and its idle time."""
        ranks, offset, error = [], self.offset, self.error
        for pulse in self.part.pulses:
            number, seen_at, probe = pulse.rank, pulse.seen_at + offset, self.probes[pulse.rank]
            sight = Sight(pulse.looked_at + offset - error, pulse.looked_at + offset + error, True)
            if self.detail and (in_full or not pulse.plain):
                probe = replace(probe, silent_seconds=pulse.silent_seconds)
                full = self.detail[number]
                ranks.append(replace(full, seen_at=seen_at, idle_seconds=pulse.idle_seconds, sight=sight, probe=probe))
            else:
                busy, gpu = folded and number in self.waiting, self.waiting.get(number) if folded else None
                idle = pulse.idle_seconds
                ranks.append(Rank(number, seen_at, idle, busy=busy, probe=probe, gpu=gpu, folded=folded, sight=sight))
        return ranks


class DumpShard(NamedTuple):
    """One sidecar's dumps of one world."""

    dumps: tuple[Dump, ...]
    unreadable: Mapping[int, str]
    size: int  # where the sidecar was told it
    written: Mapping[str, float]


class SidecarState:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.shards: dict[Key, WorldShard] = {}
        self.dumps: dict[Key, tuple[schema.DumpPart, DumpShard | None]] = {}  # as listed, and if they came with it
        self.syncs: tuple[SyncStatus, ...] = ()
        self.no_probe = False
        self.problem: Refused | None = None  # of the last request
        self.listed = True  # by discovery
        self._offsets = (-math.inf, math.inf)  # between which lies our clock less the sidecar's

    @property
    def unanswering(self) -> bool:
        """Its host gives no sign of life: requests time out, or it has left discovery with no last word."""
        return isinstance(self.problem, Unanswered) if self.problem else not self.listed

    def take(self, body: bytes, asked_at: float, answered_at: float) -> None:
        """Takes an answer. If it is unusable, raises Refused and changes nothing."""
        try:
            if (version := schema.decode_head(body).version) > schema.VERSION:
                raise Refused("malformed", f"speaks version {version}, and this hub {schema.VERSION}: upgrade the hub")
            reply = schema.decode_reply(body)
            if len(reply.parts) > _MOST_WORLDS or sum(part.size for part in reply.parts) > schema.MOST_RANKS:
                raise Refused("limit", f"has over {_MOST_WORLDS} worlds, or over {schema.MOST_RANKS} ranks in them")
            offsets = _narrowed(self._offsets, (asked_at - reply.clock, answered_at - reply.clock))
            keys = [(clean(part.name), clean(part.label), self.target.namespace) for part in reply.parts]
            dumps = {
                (clean(p.name), clean(p.label), self.target.namespace): _shard(p) for p in reply.dumps[:_MOST_WORLDS]
            }
            self.shards = {k: self._world_shard(k, part, offsets) for k, part in zip(keys, reply.parts, strict=True)}
        except (msgspec.MsgspecError, ValueError, TypeError, RecursionError) as error:
            raise Refused("malformed", clean(f"gives an answer that cannot be read: {error}", 200)) from None
        self._offsets, self.dumps, self.problem = offsets, dumps, None
        self.no_probe = reply.no_probe
        self.syncs = tuple(self._sync(sent, _offset(offsets)) for sent in reply.syncs[:_MOST_WORLDS])

    def _sync(self, sent: schema.Sync, offset: float) -> SyncStatus:
        awaited = tuple(map(clean, sent.awaited[:_MOST_ACTORS]))
        running = None if sent.since is None else RunningSync(sent.since + offset, awaited, sent.awaited_count)
        return SyncStatus(clean(sent.job), self.target.namespace, running, sent.last_at + offset, sent.last_seconds)

    def _world_shard(self, key: Key, part: schema.WorldPart, offsets: tuple[float, float]) -> WorldShard:
        numbers = {pulse.rank for pulse in part.pulses}
        if not numbers or max(numbers) >= part.size:
            raise ValueError("a world has no ranks, or more than its size")
        offset = _offset(offsets)
        known = self.shards.get(key)
        detail: Mapping[int, Rank] | None = None
        if part.detail:
            detail, part.detail = read_detail(bytes(part.detail), numbers, self.target, offset), msgspec.Raw()
        elif known and part.stamp and part.stamp == known.part.stamp:
            detail = known.detail
        if detail:
            probes: Mapping[int, Probe] = {number: rank.probe for number, rank in detail.items() if rank.probe}
        else:
            same = known and known.probes.keys() == numbers and known.part.started_at == part.started_at
            probes = known.probes if known and same else {}
        waiting = {number: read_gpu(gpu) for number, gpu in part.waiting}
        return WorldShard(self, part, offset, offsets[1] - offsets[0], probes, detail, waiting)


def _shard(part: schema.DumpPart) -> tuple[schema.DumpPart, DumpShard | None]:
    sent, part.detail = part.detail, None
    if sent is None:
        return part, None
    unreadable = {number: clean(why) for number, why in sent.unreadable}
    return part, DumpShard(read_dumps(sent), unreadable, sent.given_size, sent.written)


def _offset(offsets: tuple[float, float]) -> float:
    """Where the clocks may agree they are taken to: time servers do better than one round trip."""
    return min(max(0.0, offsets[0]), offsets[1])


def _narrowed(known: tuple[float, float], new: tuple[float, float]) -> tuple[float, float]:
    """Narrows the bounds on the clocks' offset. A round trip that contradicts them shows that a clock has been set."""
    low, high = max(known[0], new[0]), min(known[1], new[1])
    return (low, high) if low <= high else (min(new), max(new))
