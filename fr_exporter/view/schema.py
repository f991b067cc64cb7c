"""The document of /api/v1/view, in MessagePack. Only a hub reads it.

Sidecars outlive an upgrade of their hub, so the document grows only by optional fields in the structs that are maps.
Those that are arrays never change. VERSION rises only for a change that an older hub must refuse.
"""

import zlib
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Struct

VERSION = 1
PATH = "/api/v1/view"
MOST_RANKS = 1 << 18  # in the worlds of one sidecar together

Time = Annotated[float, msgspec.Meta(ge=0, le=1e11)]  # on the sidecar's clock, or a length of time
Number = Annotated[int, msgspec.Meta(ge=0, le=MOST_RANKS)]
Column = tuple[Annotated[str, msgspec.Meta(pattern=r"\A[<>|][biuf][1248]\Z")], bytes]  # numpy's type, and the data


class Span(Struct, frozen=True):
    """Ranks, as Python's `range` gives them."""

    start: Number
    stop: Number
    step: Annotated[int, msgspec.Meta(ge=1)]


Members = Span | tuple[Number, ...]
Frame = tuple[str, str, int, bool]  # function, file, line, and whether it is in the standard library
Signature = tuple[str, str, str]  # op, elements, dtypes
Call = tuple[Signature, str, str, bool, bool, int | None]  # and inputs, outputs, synchronising, p2p, peer
# sequence, call, first synchronising sequence, started, oldest, called at
Pending = tuple[int, Call | None, int | None, bool | None, bool, float | None]
# enqueued, completed, confirmed, synchronised, pending, timeout
Position = tuple[int, int | None, int, int, Pending | None, float | None]
Transfer = tuple[str, int, int, int, float | None, bool]  # group, source, destination, number, timeout, queued
# label, description, members, on device, comparable, inferred, dumps alone, counts
Group = tuple[str, str, Members | None, bool, bool, bool, bool, str]
Meeting = tuple[str, str, Members]  # call, series, members
Setup = tuple[dict[str, int], Meeting | None, bool]  # entered by series, inside, starting
End = tuple[str, float, float, str]  # how, earliest, latest, detail
Usage = tuple[float, int, str]  # CPU seconds, resident bytes, state
Gpu = tuple[str, float, str]  # queue, since, why it is blind


class Trace(Struct):
    labels: tuple[str, ...]
    calls: tuple[Call, ...]
    group: Column
    call: Column
    sequence: Column
    created: Column
    duration: Column
    state: Column
    from_start: bool
    gapless: bool
    lasted: Column | None = None
    sites: tuple[tuple[Frame, ...], ...] = ()
    site: Column | None = None


class OutsideStack(Struct):
    pid: int
    of_worker: bool
    frames: tuple[Frame, ...] = ()
    problem: str = ""


class Probe(Struct, omit_defaults=True):
    host: str = ""
    local_rank: int | None = None
    gpu_uuid: str = ""
    recorder: str = "on"
    dump_path: str = ""
    dump_visible: bool | None = None
    busy: bool = False
    pause: str = ""
    end: End | None = None
    usage: Usage | None = None
    problem: str = ""
    pid: int | None = None
    pod: str = ""
    node: str = ""
    launch: str = ""
    outside: OutsideStack | None = None
    exit_status: int | None = None
    end_frames: tuple[Frame, ...] = ()


class Rank(Struct, omit_defaults=True):
    """All of a rank that stays the same while it stands still."""

    rank: int
    groups: tuple[Number, ...] = ()  # indices into the detail's list, since ranks share groups
    positions: dict[str, Position] = {}
    transfers: tuple[Transfer, ...] = ()
    unplaced: tuple[int, ...] = ()
    busy: bool = False
    hidden_wait: str | None = None  # a hidden wait, or else the first gap
    gaps: tuple[str, ...] = ()  # the others
    background: frozenset[str] = frozenset()
    partial: bool = False
    unrecorded_transfers: bool = False
    trace: Trace | None = None
    last_call: tuple[Frame, ...] = ()
    stack: tuple[Frame, ...] = ()
    probe: Probe | None = None
    gpu: Gpu | None = None
    setup: Setup | None = None
    still_since: float = 0.0
    in_host_call: bool = False
    handles_sigterm: bool = False
    earlier_wait: tuple[str, float] | None = None  # a hidden wait, and the idle time at which it was last seen


class Detail(Struct):
    groups: list[Group]
    ranks: list[Rank]


class RankHeartbeat(Struct, array_like=True, gc=False):
    """What changes in a rank even while it stands still."""

    rank: Number
    looked_at: Time
    seen_at: Time
    idle_seconds: Time
    silent_seconds: Time
    timeout: Time | None  # of what it waits in
    plain: bool  # there is nothing more to tell of it than that it runs
    ended: bool | None  # None while it lives, and True for a clean end


class WorldPart(Struct, omit_defaults=True):
    """One sidecar's ranks of one world."""

    name: str
    label: str
    size: Number
    pulses: list[RankHeartbeat]
    attempt: str = ""
    started_at: Time | None = None
    samples: int = 0
    stamp: int = 0  # the checksum of its detail, where that was wanted
    detail: msgspec.Raw = msgspec.Raw()  # left out where the hub has it
    has_steps: bool = False
    steps: msgspec.Raw = msgspec.Raw()  # where they were asked for; see steps.py
    waiting: list[tuple[Number, Gpu | None]] = []  # the ranks that stand still and seem only to wait


class DumpFile(Struct, omit_defaults=True):
    """What one dump says besides its rank."""

    rank: Number
    seen_at: float
    idle_seconds: float
    recorder: str
    hooked: bool
    size: Number = 0
    recording: bool = True
    counted: frozenset[str] = frozenset()
    with_p2p: frozenset[str] = frozenset()
    complete: bool = False
    attempt: str | None = None  # of a snapshot that the probe took


class DumpDetail(Struct):
    ranks: msgspec.Raw  # a Detail
    files: list[DumpFile]  # in the order of those ranks
    unreadable: list[tuple[Number, str]]
    given_size: Number
    written: dict[str, float]  # each file's path and time


class DumpPart(Struct, omit_defaults=True):
    """One sidecar's dumps of one world."""

    name: str
    label: str
    size: Number
    stamp: int  # differs whenever its files do
    detail: DumpDetail | None = None  # where the query has `dumps=ID.0.ROWS`


class Sync(Struct, omit_defaults=True):
    """One job's weight syncs: its latest success, and the oldest that is in progress."""

    job: str
    last_at: Time
    last_seconds: Time
    since: Time | None = None
    awaited: tuple[str, ...] = ()
    awaited_count: int = 0


class Head(Struct):
    version: int


class Reply(Head):
    clock: Time  # the sidecar's, as it answered. The hub goes by each time's distance from this one
    parts: list[WorldPart]
    dumps: list[DumpPart] = []
    syncs: list[Sync] = []
    no_probe: bool = False  # its pod should have the probe, and no Python has started with it


class DetailRequest(NamedTuple):
    """In the query, as `want=ID.STAMP.ROWS`: one world's detail, unless it is what the hub has."""

    world: int
    stamp: int
    rows: int  # of each rank's trace

    def __str__(self) -> str:
        return ".".join(map(str, self))


def world_id(name: str, label: str) -> int:
    return zlib.crc32(f"{name}\0{label}".encode(errors="replace"))


encode = msgspec.msgpack.Encoder(order="deterministic").encode
decode_head = msgspec.msgpack.Decoder(Head).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode
decode_detail = msgspec.msgpack.Decoder(Detail).decode
