"""The JSON of a stats file's rank sections, as docs/stats-format.md describes it. Unknown keys are ignored."""

from functools import cached_property
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from fr_exporter.model.text import clean
from fr_exporter.recorder.dumps.document import GroupStatus
from fr_exporter.recorder.live.checked import Count, Seconds
from fr_exporter.recorder.refusal import Limits

Id = str | int  # text, which a writer may give as a number
Runs = list[tuple[int, int, int]]  # of ranks: the first, how many, and the step
Frames = list[dict[str, Any]]  # in the form of PyTorch's dumps, so that `read_frames` reads both
_Counter = Annotated[int, Meta(ge=-(2**63) + 1, le=2**63 - 1)]


class ProcessSection(Struct):
    job: str = ""
    host: str = ""
    pid: Count = 0
    parent: Count = 0
    started_at: Seconds = field(default=0.0, name="started")

    def __post_init__(self) -> None:
        self.job, self.host = clean(self.job), clean(self.host)


class GroupRow(Struct):
    backend: str
    name: Id
    desc: str
    members: Runs
    timeout: Seconds | None = None
    id: Count | None = None
    hooked: bool | None = None


class RankSection(Struct):
    epoch: Count
    world: Id
    rank: Count
    size: Annotated[int, Meta(ge=1, le=Limits.ranks)]
    started: Seconds
    groups: list[GroupRow]
    attempt: Id = ""
    local_rank: Count | None = None
    gpu_uuid: str = ""
    dump_path: str = ""
    thread: Id = ""
    launch: Id = ""
    torch: str = ""
    background: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if self.rank >= self.size:
            raise ValueError(f"rank {self.rank} of {self.size} is not possible")


class HeartbeatSection(Struct, dict=True):
    epoch: Count
    at: Seconds
    progress: Count
    idle_seconds: Seconds = field(name="idle")
    recorder: str
    counters: dict[str, dict[int, tuple[_Counter, _Counter, _Counter]]] = field(name="status")
    calls: dict[str, Count]  # by "backend:name": the group's own sequence number
    problem: str = ""  # why the recorder is not on
    busy: bool = False
    waiting_seconds: Seconds = field(default=0.0, name="waiting")
    cpu_seconds: Seconds = field(default=0.0, name="cpu")
    replays: dict[str, tuple[Count, Count | None]] = field(default_factory=dict)  # likewise: launched, and finished

    def __post_init__(self) -> None:
        self.recorder = self.recorder if self.recorder in ("on", "off") else "unavailable"
        self.problem = clean(self.problem, 300)

    @cached_property
    def status(self) -> dict[tuple[str, int], GroupStatus]:
        """By backend and pg_id."""
        return {
            (name, pg_id): GroupStatus(*own) for name, groups in self.counters.items() for pg_id, own in groups.items()
        }


class StackSection(Struct):
    epoch: Count
    progress: Count
    frames: Frames
    names: tuple[str, ...]
    helpers: Frames = field(default_factory=list)
    worker: Count = 0
    worker_frames: Frames = field(default_factory=list)
    since: Seconds = 0.0
    handling_sigterm: bool = False


class Pause(Struct):
    reason: str
    until: Seconds

    def __post_init__(self) -> None:
        self.reason = clean(self.reason) or "pause"


class EndSection(Struct):
    epoch: Count
    at: Seconds
    error: str = ""
    raised_in: str = ""
    by_statement: bool = False
    status: int | None = None
    frames: Frames = field(default_factory=list)


class StartSection(Struct):
    """Its other keys are those of the `rank` and `pulse` sections."""

    launch: Id
    entered: bool
    stack: dict[str, Any]


class SetupCall(Struct):
    call: str
    series: str
    members: Runs


class SetupSection(Struct):
    epoch: Count
    entered: dict[str, Count]
    inside: SetupCall | None = None


class PublishedMark(Struct):
    called_at: Seconds
    ends: bool


class GpuSection(Struct):
    epoch: Count
    progress: Count
    since: Seconds
    marks: str
    stream: str
    complete_since: Seconds | None = None
    unreached: PublishedMark | None = None
    error: str = ""


class GroupArrivals(Struct):
    first: Count
    stride: Count
    times: tuple[Annotated[float, Meta(ge=-(2.0**63), le=0)], ...]  # seconds from the section's `at`


class ArrivalsSection(Struct):
    epoch: Count
    at: Seconds
    resolution: Seconds
    transfers: bool
    groups: dict[str, GroupArrivals]


class SnapshotHead(Struct):
    """What a snapshot says beside its sections and recorders."""

    at: Seconds
    idle: Seconds
    progress: Count
    calls: dict[str, Count] = field(default_factory=dict)
