"""What the analysis concludes about one world."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from fr_exporter.model.frames import own_frame, pause_key
from fr_exporter.model.trace import Frame, Signature


class State(Enum):
    DESYNC = "desync"
    STALLED = "stalled"
    STANDSTILL = "standstill"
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
    """What a rank is doing, judged from itself and its own host."""

    RUNNING = "running"  # has made progress within --stall-after
    IDLE = "idle"  # has not, and waits in nothing
    WAITING = "waiting"  # has not, and has something unfinished
    BLOCKED = "blocked"  # has not, and may be waiting where the recorder cannot see
    PAUSED = "paused"  # inside `expected_pause`
    SILENT = "silent"  # alive, but its probe has not published for --stall-after
    EXITED = "exited"  # ended cleanly
    FAILED = "failed"  # ended after another rank, while it waited, or because it was told to
    DEAD = "dead"  # ended without a clean exit, and no rank in sight is known to have gone before it


ADVANCING = frozenset({Activity.RUNNING, Activity.PAUSED})
ENDED = frozenset({Activity.EXITED, Activity.FAILED, Activity.DEAD})


class Kind(Enum):
    """What a finding means to the person on call, the gravest first."""

    DEVICE_ERROR = "device_error"
    KILLED = "killed"
    HANG = "hang"
    LATE_START = "late_start"
    KNOWN_PAUSE = "known_pause"
    CHECKPOINT = "checkpoint"
    EVALUATION = "evaluation"
    COMPILE = "compile"
    SHUTDOWN = "shutdown"  # in the program's handler for SIGTERM
    EXCEPTION = "exception"
    WRONG_RESULT = "wrong_result"  # a mismatch that every member finished, which holds nobody up
    SLOWDOWN = "slowdown"  # of an incident alone; it is never a verdict's
    WEIGHT_SYNC = "weight_sync"  # likewise: a stuck one, for which no world waits


class Reason(Enum):
    """Why a rank is a suspect, and not a culprit or clear."""

    OUT_OF_SIGHT = "out_of_sight"
    SEEN_TOO_EARLY = "seen_too_early"
    HIDDEN_WAIT = "hidden_wait"  # it may itself be waiting, where the recorder cannot see
    GAP = "gap"  # its source cannot see what would decide it
    TIE = "tie"
    LOOPING = "looping"  # it keeps making other calls than the one that peers wait for
    NOT_AWAITED = "not_awaited"  # no rank is seen to be blocked in the call that it has not made
    AWAITED_GROUP = "awaited_group"  # all wait for a call of its group, which its GPU may not have reached
    ELSEWHERE = "elsewhere"  # it is not where the others stand
    UNCLEAR_CALL = "unclear_call"  # the recorders disagree on a call, or do not say
    UNCLEAR_END = "unclear_end"


@dataclass(frozen=True, slots=True)
class Culprit:
    rank: int
    cause: Cause
    evidence: str  # completes "rank 5 ...": "never called all_reduce #31 in mesh_tp"
    group: str | None = None
    sequence: int | None = None
    late_for: str = ""  # the call that makes or destroys a group, such as new_group, where that is what it holds up
    kind: Kind = Kind.HANG
    stack: tuple[Frame, ...] = ()  # innermost first: where the fault is
    # Of the DataLoader worker that it waits for: None if it waits for none, and empty if that cannot be read.
    worker_stack: tuple[Frame, ...] | None = None
    due_at: float | None = None  # when it has used up its allowance
    due: bool = False
    advice: str = ""

    @property
    def whole_stack(self) -> tuple[Frame, ...]:
        return (self.worker_stack or ()) + self.stack

    @property
    def pause_key(self) -> str:
        """Empty where nothing tells this pause from another."""
        return "" if self.worker_stack == () else pause_key(self.whole_stack)

    @property
    def where(self) -> Frame | None:
        """The one line that the page, the alert and the incident all quote."""
        return own_frame(self.whole_stack)

    @property
    def pages(self) -> bool:
        """Whether it pages now. The script's own exception is due at once, but only as a warning."""
        return self.due and self.kind is not Kind.EXCEPTION


@dataclass(frozen=True, slots=True)
class Doubt:
    """Ranks that cannot be ruled out, for one reason."""

    ranks: tuple[int, ...]
    code: Reason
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
class Hang:
    """The course of a hang, a stall or a standstill."""

    began: float
    dated: bool  # False where nothing says when it began, so that `began` is only the latest it can have
    seen: float  # the latest moment at which it is known to have gone on
    waited: float  # the longest wait, which stops growing when the ranks end
    stood: float  # the part of that since its culprits last moved, or came back from a declared pause
    timeout: float
    failed_at: float | None  # when the first rank ended without a clean exit
    wait_failed: bool  # the wait itself has ended in an error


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
    vanished_node: str = ""  # it no longer answers, and every other rank waits for its ranks alone
    lost: frozenset[int] = frozenset()  # ranks that have gone out of sight, and are shown as they were last seen
    wants_detail: bool = False  # it cannot be decided while some ranks are folded
    hang: Hang | None = None
    due: bool = False  # to page, with or without a culprit
    notify: bool = False  # it is time for --notify
    act: bool = False  # and for --on-hang
    end: bool = False  # and for --end-hang
    spared: bool = False  # a rank is saving, compiling or shutting down, so the job must not be ended yet

    @property
    def suspects(self) -> tuple[int, ...]:
        return tuple(sorted(rank for doubt in self.doubts for rank in doubt.ranks))
