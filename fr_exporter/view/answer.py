"""A sidecar's answer to its hub: its own ranks, as observed and not as judged."""

import re
import zlib
from collections.abc import Iterable, Mapping

import msgspec

from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.view import schema
from fr_exporter.view.encode import encode_detail

_WANT = re.compile(r"(?:^|&)want=([0-9]{1,10})\.([0-9]{1,10})\.([0-9]{1,10})")


def answer(observations: Iterable[Observation], query: str, now: float) -> bytes:
    wants = {int(found[0]): schema.Want(*map(int, found)) for found in _WANT.findall(query)}
    return schema.encode(
        schema.Reply(schema.VERSION, now, [_part(seen, wants) for seen in observations if seen.world.ranks])
    )


def _part(seen: Observation, wants: Mapping[int, schema.Want]) -> schema.Part:
    ranks = seen.world.ranks.values()
    pulses = [_pulse(rank) for rank in ranks]
    part = schema.Part(seen.name, seen.label, seen.world.size, pulses, seen.attempt, seen.started_at, seen.samples)
    part.awaited_actors = seen.world.awaited_actors
    if want := wants.get(schema.world_id(seen.name, seen.label)):
        detail = encode_detail(ranks, want.rows)
        part.stamp = zlib.crc32(detail) or 1
        if part.stamp != want.stamp:
            part.detail = msgspec.Raw(detail)
    return part


def _pulse(rank: Rank) -> schema.Pulse:
    probe = rank.probe
    return schema.Pulse(
        rank.rank,
        rank.sight.earliest,
        rank.seen_at,
        rank.idle_seconds,
        probe.silent_seconds if probe else 0.0,
        rank.timeout,
        plain=probe is None or (probe.recorder == "on" and not probe.pause and not probe.end),
        ended=rank.end and rank.end.how is Ending.CLEAN,
    )
