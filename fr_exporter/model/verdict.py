from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from fr_exporter.model.trace import Frame, Signature


class State(Enum):
    DESYNC = "desync"
    STALLED = "stalled"
    HEALTHY = "healthy"
    NO_DATA = "no_data"


class Cause(Enum):
    ABSENT = "absent"
    FROZEN = "frozen"
    MISMATCH = "mismatch"
    DEADLOCK = "deadlock"
    UNRESPONSIVE = "unresponsive"
    DEAD = "dead"


class Activity(Enum):
    """What a rank is doing, judged from itself and its own host. The rules across pods start from this."""

    RUNNING = "running"  # has made progress within --stall-after
    IDLE = "idle"  # has not, and waits in nothing
    WAITING = "waiting"  # has not, and has something unfinished
    BLOCKED = "blocked"  # has not, and may be waiting where the recorder cannot see
    PAUSED = "paused"  # inside `expected_pause`
    SILENT = "silent"  # alive, but its probe has not published for --stall-after
    EXITED = "exited"  # ended cleanly
    FAILED = "failed"  # ended after another rank, while it waited, or because it was told to
    DEAD = "dead"  # ended without a clean exit, and no rank in sight is known to have gone before it


@dataclass(frozen=True, slots=True)
class Culprit:
    rank: int
    cause: Cause
    evidence: str  # completes "rank 5 ...": "never called all_reduce #31 in mesh_tp"
    group: str | None = None
    sequence: int | None = None
    late_for: str = ""  # the call that makes or destroys a group, such as new_group, where that is what it holds up


@dataclass(frozen=True, slots=True)
class Doubt:
    """Ranks that cannot be ruled out, for one reason."""

    ranks: tuple[int, ...]
    reason: str
    cause: Cause | None = None  # where the fault is proven, and only whose it is stays open


@dataclass(frozen=True, slots=True)
class Wait:
    """Ranks that sit in the same operation, and the members that have not called it."""

    group: str
    sequence: int | None  # None for a send or receive
    op: str
    waiters: tuple[int, ...]
    awaited: tuple[int, ...]  # in sight, and have not called it
    uncertain: tuple[int, ...]  # in sight, and may not have
    unseen: int  # how many members are out of sight
    seconds: float  # the longest that a waiter has been without progress
    since: float
    retired: bool = False  # the waiters show it as finished, which it cannot have: it failed


@dataclass(frozen=True, slots=True)
class Mismatch:
    group: str
    sequence: int
    sides: tuple[tuple[Signature, tuple[int, ...]], ...]  # the largest first
    majority: bool  # the first side is more than half the group's members
    blocking: bool  # some member has not finished it


@dataclass(frozen=True, slots=True)
class Standstill:
    """No rank advances, and none waits in anything that is recorded."""

    seconds: float
    ranks: tuple[int, ...]  # those at the commonest place
    where: tuple[Frame, ...]  # their stack, innermost first


@dataclass(frozen=True, slots=True)
class Verdict:
    state: State
    culprits: tuple[Culprit, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    waiting: tuple[int, ...] = ()
    waits: tuple[Wait, ...] = ()  # those that have lasted --stall-after
    mismatches: tuple[Mismatch, ...] = ()
    activity: Mapping[int, Activity] = field(default_factory=dict)
    lag_seconds: Mapping[int, float] = field(default_factory=dict)  # for the ranks that peers wait on
    blind: str = ""  # what cannot be seen, where that leaves no data or an unexplained stall and no doubt says it
    standstill: Standstill | None = None

    @property
    def suspects(self) -> tuple[int, ...]:
        return tuple(sorted(rank for doubt in self.doubts for rank in doubt.ranks))
