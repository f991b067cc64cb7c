"""Builds a sidecar's response at /api/v1/view: its own ranks, as observed and not as judged."""

import re
import zlib
from collections.abc import Collection, Mapping

import msgspec

from fr_exporter.model.dump import DumpSet
from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.model.records import SyncStatus
from fr_exporter.view import schema, steps
from fr_exporter.view.encode import dump_detail, encode_detail, encode_gpu

_WANT = re.compile(r"(?:^|&)(want|dumps)=([0-9]{1,10})\.([0-9]{1,10})\.([0-9]{1,10})")


def answer(
    observations: Collection[Observation],
    query: str,
    now: float,
    syncs: Collection[SyncStatus] = (),
    *,
    no_probe: bool = False,
) -> bytes:
    wants: dict[str, dict[int, schema.DetailRequest]] = {"want": {}, "dumps": {}}
    for kind, *numbers in _WANT.findall(query):
        wants[kind][int(numbers[0])] = schema.DetailRequest(*map(int, numbers))
    live = [seen for seen in observations if seen.dumps is None and seen.world.ranks]
    # While all its ranks live, the probes tell more of a world than the snapshots that they have written.
    living = {seen.key for seen in live if not any(rank.end for rank in seen.world.ranks.values())}
    dumped = (seen for seen in observations if seen.key not in living and seen.world.size <= schema.MOST_RANKS)
    dumps = [_dump_part(seen, seen.dumps, wants["dumps"]) for seen in dumped if seen.dumps]
    parts = [_part(seen, wants["want"], steps.cursors(query)) for seen in live]
    return schema.encode(schema.Reply(schema.VERSION, now, parts, dumps, list(map(_sync, syncs)), no_probe))


def _sync(status: SyncStatus) -> schema.Sync:
    sent = schema.Sync(status.job, status.last_at, status.last_seconds)
    if running := status.running:
        sent.since, sent.awaited, sent.awaited_count = running.since, running.awaited, running.awaited_count
    return sent


def _dump_part(seen: Observation, found: DumpSet, wants: Mapping[int, schema.DetailRequest]) -> schema.DumpPart:
    files = sorted((dump.rank.rank, dump.rank.seen_at) for dump in found.dumps)
    part = schema.DumpPart(
        seen.name, seen.label, seen.world.size, zlib.crc32(schema.encode([files, sorted(found.unreadable.items())]))
    )
    if want := wants.get(schema.world_id(seen.name, seen.label)):
        part.detail = dump_detail(found, seen.written, want.rows)
    return part


def _part(
    seen: Observation, wants: Mapping[int, schema.DetailRequest], cursors: Mapping[int, steps.Cursor]
) -> schema.WorldPart:
    ranks = seen.world.ranks.values()
    pulses = [_pulse(rank) for rank in ranks]
    part = schema.WorldPart(seen.name, seen.label, seen.world.size, pulses, seen.attempt, seen.started_at, seen.samples)
    part.waiting = [(rank.rank, encode_gpu(rank.gpu)) for rank in ranks if _seems_to_wait(rank)]
    part.has_steps = bool(seen.steps)
    if (cursor := cursors.get(schema.world_id(seen.name, seen.label))) and (
        encoded := steps.encode_steps(seen.steps, cursor)
    ):
        part.steps = msgspec.Raw(encoded)
    if want := wants.get(schema.world_id(seen.name, seen.label)):
        detail = encode_detail(ranks, want.rows)
        part.stamp = zlib.crc32(detail) or 1
        if part.stamp != want.stamp:
            part.detail = msgspec.Raw(detail)
    return part


def _seems_to_wait(rank: Rank) -> bool:
    """It only decides whose detail a hub fetches first."""
    held_up = rank.idle_seconds >= 1 and rank.unfinished
    return held_up and not (rank.in_host_call or (rank.gpu and rank.gpu.is_behind))


def _pulse(rank: Rank) -> schema.RankHeartbeat:
    probe = rank.probe
    return schema.RankHeartbeat(
        rank.rank,
        rank.sight.earliest,
        rank.seen_at,
        rank.idle_seconds,
        probe.silent_seconds if probe else 0.0,
        rank.timeout,
        plain=probe is None or (probe.recorder == "on" and not probe.pause and not probe.end),
        ended=rank.end and rank.end.how is Ending.CLEAN,
    )
