"""The totals of writers that have ended, as the JSON document that outlives their files."""

import dataclasses
import json
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from fr_exporter.model.histogram import Histogram
from fr_exporter.model.records import Records
from fr_exporter.model.text import clean
from fr_exporter.recorder.live.records import MALFORMED, amount, count, histogram
from fr_exporter.stats.records import BOUNDS


@dataclass(frozen=True)
class ArchivedJob:
    records: Records
    at: float  # when a writer was last added


@dataclass(frozen=True)
class Archive:
    jobs: Mapping[str, ArchivedJob] = field(default_factory=dict)
    folded: tuple[str, ...] = ()  # the latest files whose totals are in `jobs`, oldest first
    folded_ever: int = 0


def encode_archive(archive: Archive) -> bytes:
    return json.dumps(_plain(archive), separators=(",", ":")).encode()


def decode_archive(document: bytes) -> Archive:
    """Raises ValueError where it is malformed."""
    try:
        found = json.loads(document)
        # File and job names are identities here, so unlike the labels within they are kept exactly.
        jobs = {_text(name): _typed(ArchivedJob, job) for name, job in found["jobs"]}
        return Archive(jobs, tuple(map(_text, found["folded"])), count(found["folded_ever"]))
    except MALFORMED as error:
        raise ValueError(f"the archive is malformed: {clean(repr(error))}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, Histogram):
        coarse = {"buckets": value.with_bounds(BOUNDS).counts, "seconds": value.total}
        finer = [(bound, n) for bound, n in zip(value.bounds, value.counts, strict=False) if n and bound not in BOUNDS]
        return coarse if value.bounds == BOUNDS else coarse | {"finer": finer}
    if dataclasses.is_dataclass(value):
        kind: type = type(value)
        return {name: _plain(getattr(value, name)) for name in _archived_fields(kind)}
    if isinstance(value, Mapping):  # as pairs, since keys can be tuples
        return [(key, _plain(item)) for key, item in value.items()]
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _typed(kind: Any, value: Any) -> Any:
    """The reverse of `_plain`, led and checked by the model's annotations."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _typed(parts[0], value)
    if origin is Mapping:
        return {_typed(parts[0], key): _typed(parts[1], item) for key, item in value}
    if origin is tuple:
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        return tuple(_typed(*pair) for pair in zip(kinds, value, strict=True))
    if kind is Histogram:
        return histogram(value["buckets"], value["seconds"], value.get("finer"))
    if kind in _SCALARS:
        return _SCALARS[kind](value)
    # A field that an earlier release did not write has a default.
    return kind(**{name: _typed(part, value[name]) for name, part in _archived_fields(kind).items() if name in value})


@cache
def _archived_fields(kind: Any) -> dict[str, Any]:
    """The type of each field of a dataclass, but for those that say something only of living processes."""
    hints = typing.get_type_hints(kind)
    return {part.name: hints[part.name] for part in dataclasses.fields(kind) if part.metadata.get("archived", True)}


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("a name must be text")
    return value


_SCALARS: Mapping[type, Any] = {int: count, float: amount, bool: bool, str: lambda value: clean(_text(value))}
