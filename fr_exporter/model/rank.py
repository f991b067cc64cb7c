"""Everything known about one rank at one moment, whether from a dump or from its probe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from fr_exporter.model.gap import GAP_WORDS, Gap
from fr_exporter.model.gpu import REPLAY, Gpu
from fr_exporter.model.hidden_wait import WAIT_WORDS, HiddenWait
from fr_exporter.model.outside import OutsideStack
from fr_exporter.model.sight import Sight
from fr_exporter.model.trace import Call, Frame, Trace

Members = range | tuple[int, ...]

INIT = "init_process_group"
STARTING = "start-"  # begins the label under which ranks show until they have a world
NEARLY_TIMED_OUT = 0.9  # the share of a timeout after which a wait is taken to have used it up


class Group(NamedTuple):
    label: str  # the same on every member and unique in the world
    description: str
    members: Members | None  # world ranks in group-rank order; None where the source does not say
    on_device: bool  # runs on a GPU's queue, where finishing means success; gloo retires a failure too
    comparable: bool = True  # False where the source cannot tell which ranks' numbers belong together
    inferred: bool = False  # `members` are those seen to use it, and there may be more
    dumps_alone: bool = False  # only a rank that times out writes a dump, so one that never called leaves none
    counts: str = ""  # where its positions are not of collectives: "replay", or a call such as "new_group"

    @property
    def is_meeting(self) -> bool:
        return self.counts not in ("", REPLAY)


class Pending(NamedTuple):
    """The oldest unfinished collective of a group."""

    sequence: int
    call: Call | None = None
    first_synchronising: int | None = None  # the oldest unfinished one of that kind
    started: bool | None = None  # None without timing
    oldest: bool = False  # nothing of this rank's, in any group, is queued before it
    called_at: float | None = None


class Position(NamedTuple):
    enqueued: int
    completed: int | None  # None while counters alone cannot tell
    confirmed: int = 0  # the last known to have finished by itself and in time, not by an abort
    synchronised: int = 0  # the last finished that every member must have called
    pending: Pending | None = None
    timeout: float | None = None


class P2POp(NamedTuple):
    """Unfinished sends or receives of one rank with one peer. Ranks are world ranks."""

    group: str
    source: int
    destination: int
    number: int
    timeout: float | None = None
    queued: bool = False  # behind an unfinished collective, so perhaps not yet begun


class GroupSetupCall(NamedTuple):
    """A call that makes or destroys a group, and can wait until the other members have entered it too."""

    call: str
    series: str  # ranks number their meetings alike within one series
    members: Members


class Setup(NamedTuple):
    entered: Mapping[str, int]  # how many meetings of each series
    inside: GroupSetupCall | None = None  # the last of its series
    starting: bool = False  # it has not come out of `init_process_group` yet


class Ending(Enum):
    CLEAN = "clean"
    CRASHED = "crashed"  # by an exception of its own
    LOST_PEER = "lost_peer"  # by an exception out of torch.distributed
    TERMINATED = "terminated"  # told to stop
    VANISHED = "vanished"  # killed, aborted, or gone without running exit handlers


class End(NamedTuple):
    how: Ending
    earliest: float
    latest: float
    detail: str = ""
    status: int | None = None  # the process's exit status, where its probe could tell
    frames: tuple[Frame, ...] = ()  # innermost first: where its exception was raised


class EarlierWait(NamedTuple):
    """A hidden wait that a rank has left since it last made progress."""

    wait: HiddenWait
    idle_seconds: float  # when it was last seen there


class Usage(NamedTuple):
    cpu_seconds: float
    resident_bytes: int
    state: str


@dataclass(frozen=True, slots=True)
class Probe:
    """What only a probe knows."""

    host: str = ""
    local_rank: int | None = None
    gpu_uuid: str = ""
    recorder: str = "on"  # on, off, or unavailable: the probe cannot read it and has stood down
    dump_path: str = ""  # where PyTorch will write this rank's dump
    dump_visible: bool | None = None
    silent_seconds: float = 0.0  # since the last heartbeat
    busy: bool = False  # taking a sample, which holds the GIL
    pause: str = ""  # the reason of a declared pause that has time left
    waiting_seconds: float | None = None  # time so far with something unfinished, sampled at each heartbeat
    cpu_seconds: float | None = None  # the probe's own
    end: End | None = None
    usage: Usage | None = None
    problem: str = ""  # why the recorder cannot be read, and what to do
    pid: int | None = None  # as the rank knows it
    pod: str = ""
    node: str = ""
    launch: str = ""  # the same on all ranks that one launcher started, and known before they make a world
    outside: OutsideStack | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Rank:
    rank: int
    seen_at: float  # when this was true, on the judge's clock; for a silent rank, long before its sight
    idle_seconds: float  # without progress by then; infinite where it has never been seen to move
    groups: tuple[Group, ...] = ()
    positions: Mapping[str, Position] = field(default_factory=dict)  # by group label; absent where unknown
    transfers: tuple[P2POp, ...] = ()
    unplaced: tuple[int, ...] = ()  # counters that belong to no known group, or may count sends and receives
    busy: bool = False  # something is unfinished that is neither a position nor a transfer
    hidden_wait: HiddenWait | None = None
    gaps: frozenset[Gap] = frozenset()
    background: frozenset[str] = frozenset()  # groups that only a thread beside the training uses
    partial: bool = False  # some collectives run in CUDA graphs, out of the recorder's sight
    unrecorded_transfers: bool = False  # it sends or receives on gloo, which leaves no entry
    trace: Trace | None = None
    last_call: tuple[Frame, ...] = ()  # innermost first: where it called its oldest unfinished op, or else its last
    stack: tuple[Frame, ...] = ()  # innermost first: where its training thread is now
    probe: Probe | None = None
    gpu: Gpu | None = None  # read only while the rank stands still
    setup: Setup | None = None
    still_since: float = 0.0  # how long it had been idle when its stack was last seen somewhere new
    in_host_call: bool = False  # its stack is in a sleep, a read or Python's library, which no collective can block
    handles_sigterm: bool = False  # its training thread is in the program's handler for SIGTERM
    earlier_wait: EarlierWait | None = None
    folded: bool = False  # it may stand still, but a hub knows only its heartbeat, its GPU and whether it is `busy`
    sight: Sight = field(kw_only=True)

    @property
    def moved_at(self) -> float:
        """When it last made progress."""
        return self.seen_at - self.idle_seconds

    @property
    def pending(self) -> dict[str, Pending]:
        """The unfinished collectives by group, without those of background threads."""
        return {g: p.pending for g, p in self.positions.items() if p.pending and g not in self.background}

    @property
    def unfinished(self) -> bool:
        if self.busy or self.transfers or not self.positions:
            return self.busy or bool(self.transfers)
        return any(p.pending and g not in self.background for g, p in self.positions.items())

    @property
    def timeout(self) -> float | None:
        """The shortest timeout of what it waits in."""
        if not (self.positions or self.transfers):  # as for most ranks in a hub
            return None
        timeouts = [self.positions[g].timeout for g in self.pending] + [t.timeout for t in self.transfers]
        return min(filter(None, timeouts), default=None)

    def call_site(self, label: str | None, sequence: int | None) -> tuple[Frame, ...]:
        """Where it called that collective. Empty where the recorder has no frames, as for a call from C++."""
        return self.trace.site_of(label, sequence) if self.trace and label and sequence else ()

    @property
    def blind_spots(self) -> list[HiddenWait | Gap]:
        """Its hidden wait and its gaps, the most telling first."""
        waits: list[HiddenWait | Gap] = [self.hidden_wait] if self.hidden_wait else []
        return waits + [gap for gap in Gap if gap in self.gaps] if self.gaps else waits

    def describe(self, spot: HiddenWait | Gap) -> str:
        if isinstance(spot, Gap):
            return GAP_WORDS[spot]
        calls = [frame.function for frame in self.stack[:4] if "torch/distributed/" in frame.file]
        return WAIT_WORDS[spot].format(call=calls[-1] if calls else "torch.distributed")

    @property
    def end(self) -> End | None:
        return self.probe.end if self.probe else None
