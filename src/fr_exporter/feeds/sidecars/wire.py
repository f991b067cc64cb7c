"""The document of /api/v1/view, in MessagePack. Only a hub reads it.

A rank's detail follows the model's annotations, so a field that is added there reaches the hub with no change here.
Give such a field a default, which stands for older sidecars, and raise VERSION, which makes older hubs refuse it.
"""

import dataclasses
import typing
import zlib
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from fr_exporter.model.rank import Group, Rank

VERSION = 1
PATH = "/api/v1/view"
MOST_RANKS = 1 << 18  # in the worlds of one sidecar together

Time = Annotated[float, msgspec.Meta(ge=0, le=1e11)]  # on the sidecar's clock, or a length of time
Number = Annotated[int, msgspec.Meta(ge=0, le=MOST_RANKS)]


class Want(NamedTuple):
    """In the query, as `want=ID.STAMP.ROWS`: one world's detail, unless it is what the hub has."""

    world: int
    stamp: int
    rows: int  # of each rank's trace

    def __str__(self) -> str:
        return ".".join(map(str, self))


class Pulse(msgspec.Struct, array_like=True, gc=False):
    """What changes in a rank even while it stands still."""

    rank: Number
    looked_at: Time
    seen_at: Time
    idle_seconds: Time
    silent_seconds: Time
    timeout: Time | None  # of what it waits in
    plain: bool  # there is nothing more to tell of it than that it runs
    ended: bool | None  # None while it lives, and True for a clean end


class Span(msgspec.Struct, frozen=True):
    start: Number
    stop: Number
    step: Annotated[int, msgspec.Meta(ge=1)]


def _like(model: Any, **changed: object) -> Any:
    """A struct with the fields and defaults of a class of the model. A field that is changed to None is left out."""
    if dataclasses.is_dataclass(model):
        fields = dataclasses.fields(model)
        defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        defaults |= {f.name: f.default_factory() for f in fields if callable(f.default_factory)}
    else:
        defaults = model._field_defaults
    kinds = {name: kind for name, kind in (typing.get_type_hints(model) | changed).items() if kind is not None}
    rows = [(name, kind, defaults.get(name, msgspec.NODEFAULT)) for name, kind in kinds.items()]
    return msgspec.defstruct(model.__name__, rows, kw_only=True, frozen=True, omit_defaults=True)


WireGroup = _like(Group, members=Span | tuple[Number, ...] | None)
WireRank = _like(Rank, groups=tuple[Number, ...], seen_at=None, idle_seconds=None, sight=None)


class Detail(msgspec.Struct):
    groups: list[WireGroup]  # type: ignore[valid-type]
    ranks: list[WireRank]  # type: ignore[valid-type]  # their groups are indices


class Part(msgspec.Struct, omit_defaults=True):
    """One sidecar's ranks of one world."""

    name: str
    label: str
    size: Number
    pulses: list[Pulse]
    attempt: str = ""
    started_at: Time | None = None
    samples: int = 0
    stamp: int = 0  # of its detail, where that was wanted
    detail: msgspec.Raw = msgspec.Raw()  # left out where the hub has it


class Head(msgspec.Struct):
    version: int


class Reply(Head):
    clock: Time  # the sidecar's, as it answered. The hub goes by each time's distance from this one
    parts: list[Part]


def world_id(name: str, label: str) -> int:
    return zlib.crc32(f"{name}\0{label}".encode(errors="replace"))


def _pack(column: object) -> object:
    if not isinstance(column, np.ndarray):
        raise NotImplementedError(f"{type(column).__name__} cannot travel")
    return column.dtype.str, column.tobytes()


def _unpack(_: object, packed: Any) -> object:
    kind, data = packed
    if np.dtype(kind).kind not in "biuf":
        raise ValueError("a trace's column is not of numbers")
    return np.frombuffer(data, kind)


encode = msgspec.msgpack.Encoder(enc_hook=_pack, order="deterministic").encode
decode_head = msgspec.msgpack.Decoder(Head).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode
decode_detail = msgspec.msgpack.Decoder(Detail, dec_hook=_unpack).decode
