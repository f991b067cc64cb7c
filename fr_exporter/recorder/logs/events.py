"""Defines what a line of a log can say about a failure."""

from enum import Enum
from typing import NamedTuple

USUAL_TIMEOUT = 600.0


class Location(NamedTuple):
    path: str
    line: int  # as `grep -n` counts


class Quote(NamedTuple):
    source: Location
    text: str


class Tag(NamedTuple):
    """How a watchdog names its group."""

    name: str  # empty where the line gives only the rank in the group
    description: str
    own_rank: int  # in the group
    stated: bool  # the name is the same on every member; before torch 2.5 it is each rank's own number for it


class Work(NamedTuple):
    """The collective that timed out. A field is empty where the backend omits it, or the line is cut."""

    backend: str
    sequence: int
    op: str
    elements: tuple[int, ...]  # in and out
    timeout: float | None


class Timeout(NamedTuple):
    """A watchdog gives up on a collective."""

    rank: int | None
    at: float | None  # seconds into the year, in the host's time zone
    tag: Tag
    work: Work | None  # nccl2 says none of it
    ran: float | None
    repeated: bool = False  # by a later line, such as the exception that ends the process

    @property
    def waited(self) -> float:
        """Seconds. For a cut line it is an estimate, which serves only to tell attempts apart."""
        return self.ran or (self.work and self.work.timeout) or USUAL_TIMEOUT


class LoggedCounters(NamedTuple):
    """The last collectives that a rank has called and finished in one group."""

    rank: int | None
    at: float | None
    tag: Tag
    enqueued: int | None  # None where the line is cut
    completed: int | None
    failed: int | None  # the work that they are printed for; None in answer to a dump signal
    signaller: int | None = None  # the rank that timed out


class Waited(NamedTuple):
    """A line that a rank prints only after a wait of its own has failed."""

    rank: int


class StuckWatchdog(NamedTuple):
    rank: int | None
    at: float | None
    tag: Tag | None
    quote: Quote


class Progress(Enum):
    """How far PyTorch found some ranks to have come."""

    NOT_JOINED = "not_joined"
    NOT_FINISHED = "not_finished"
    MISSED_BARRIER = "missed_barrier"
    STARTED = "started"
    FINISHED = "finished"


class Report(NamedTuple):
    """One line of the desync report or of `monitoredBarrier`."""

    reporter: int | None
    progress: Progress
    ranks: tuple[int, ...]  # in the group
    sequence: int  # the last that they finished, or the one that they did not finish
    quote: Quote


class Fingerprint(NamedTuple):
    own_rank: int  # in the group
    sequence: int
    op: str
    shape: str
    dtypes: str


class FailedCheck(NamedTuple):
    """TORCH_DISTRIBUTED_DEBUG=DETAIL found that two members were about to call different things."""

    rank: int | None
    own: Fingerprint
    other: Fingerprint | None
    backend: str
    quote: Quote


class Fatality(Enum):
    """How sure it is that an error ended its process."""

    UNCAUGHT = "uncaught"  # torch's own hook or its watchdog printed it
    PRINTED = "printed"  # it may have been caught
    OUT_OF_MEMORY = "out_of_memory"  # a process was killed for it
    KERNEL_TIMEOUT = "kernel_timeout"  # a kernel printed that it gave up waiting, and then ended itself
    ABORT = "abort"  # native code said why it ends a process
    UNPLACED = "unplaced"  # it looks like an error, and matches no other pattern


class Meaning(Enum):
    """What an error says about the rank that raised it."""

    OWN = "own"
    GAVE_UP = "gave_up"  # it waited for other ranks until a timeout
    LOST_PEER = "lost_peer"  # another rank, or the launcher, went first
    TRAP = "trap"  # a kernel ended itself: a fault of its own, unless a kernel has reported a timeout


class Error(NamedTuple):
    rank: int | None
    kind: Fatality
    quote: Quote
    meaning: Meaning = Meaning.OWN
    at: float | None = None
    frame: tuple[str, str, int] | None = None  # the innermost: function, file, line
    late: bool = False  # the job was being stopped by then
    near: float | None = None  # the time on a line close by, in any time zone
    whole_stack: bool = False  # its traceback begins at the top of a process, so each is another process's


class EndedWorker(NamedTuple):
    """A worker that has ended, as torchrun knows it."""

    local_rank: int
    pid: int
    status: int


class Failure(NamedTuple):
    """torchrun gives up on its workers, and names the first of them to have ended."""

    at: float | None
    agent: str
    process: EndedWorker
    source: Location
    workers: int = 1  # that one, and those that it stopped


class Exit(NamedTuple):
    """A row of torchrun's summary."""

    rank: int
    process: EndedWorker
    first: bool  # it is listed as the root cause
    source: Location


class Killed(NamedTuple):
    """Something other than torchrun says that a process died of a signal."""

    number: int  # of a rank, or else of a launcher's task
    is_rank: bool
    signal: str
    source: Location


class Hidden(NamedTuple):
    """Ray has left out lines of other workers that are like this one."""

    lines: int
    waited: bool  # such a line shows that its rank waited
    pattern: str


class JobId(NamedTuple):
    value: str


Event = (
    Timeout
    | LoggedCounters
    | Waited
    | StuckWatchdog
    | Report
    | FailedCheck
    | Error
    | Failure
    | Exit
    | Killed
    | Hidden
    | JobId
)


class Fragment(Enum):
    """A line that means something only together with the lines around it."""

    TRACEBACK = "traceback"
    FRAME = "frame"
    EXCEPTION = "exception"
    STOPPING = "stopping"
    ROOT_CAUSE = "root_cause"
    SUMMARY_RANK = "summary_rank"
    SUMMARY_STATUS = "summary_status"
    REPEATED = "repeated"
