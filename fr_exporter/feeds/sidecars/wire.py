"""The document of /api/v1/view, in MessagePack. Only a hub reads it.

A rank's detail follows the model's annotations, so a field that is added there reaches the hub with no change here.
Give such a field a default, which stands for older sidecars, and raise VERSION, which makes older hubs refuse it.
"""

import dataclasses
import re
import zlib
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from fr_exporter.model.rank import Group, Members, Rank

VERSION = 1
PATH = "/api/v1/view"
MOST_RANKS = 1 << 18  # in the worlds of one sidecar together
_NUMBERS = re.compile(r"[<>|][biuf][1248]")  # as numpy names a column's type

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


def _rank_field(field: dataclasses.Field[Any]) -> tuple[str, Any, Any]:
    default = field.default_factory() if callable(field.default_factory) else field.default
    kind = tuple[Number, ...] if field.name == "groups" else field.type  # which are indices, since ranks share groups
    return field.name, kind, msgspec.NODEFAULT if default is dataclasses.MISSING else default


_IN_THE_PULSE = ("seen_at", "idle_seconds", "sight")
WireRank: Any = msgspec.defstruct(
    "WireRank",
    [_rank_field(field) for field in dataclasses.fields(Rank) if field.name not in _IN_THE_PULSE],
    kw_only=True,
    omit_defaults=True,
)


class Detail(msgspec.Struct):
    groups: list[Group]
    ranks: list[WireRank]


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


def _pack(value: Any) -> object:
    if isinstance(value, range):
        return Span(value.start, value[-1] + 1 if value else 0, value.step)
    return value.dtype.str, value.tobytes()  # a trace's column


def _unpack(kind: object, packed: Any) -> object:
    if kind is Members:
        members = msgspec.convert(packed, Span | tuple[Number, ...])
        return range(members.start, members.stop, members.step) if isinstance(members, Span) else members
    dtype, data = packed
    if not _NUMBERS.fullmatch(dtype):
        raise ValueError("a trace's column is not of numbers")
    return np.frombuffer(data, dtype)


encode = msgspec.msgpack.Encoder(enc_hook=_pack, order="deterministic").encode
decode_head = msgspec.msgpack.Decoder(Head).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode
decode_detail = msgspec.msgpack.Decoder(Detail, dec_hook=_unpack).decode
