"""The snapshot of all that the exporter knows at one moment. It is immutable, so a scrape never waits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from fr_exporter.model.incident import IncidentHistory
from fr_exporter.model.observation import Observation
from fr_exporter.model.records import Records, SyncStatus
from fr_exporter.model.source import Source
from fr_exporter.model.speed import Speed
from fr_exporter.model.timings import Timings
from fr_exporter.model.verdict import State, Verdict
from fr_exporter.model.world import World


@dataclass(frozen=True, eq=False)
class WorldStatus:
    """One world of a training job. The same object recurs in snapshots for as long as nothing in it changes."""

    name: str
    label: str  # the `world` label
    source: Source
    world: World
    verdict: Verdict
    timings: Timings = field(default_factory=Timings)
    attempt: str = ""  # the operator's attempt and torchrun's restart count, where known
    started_at: float | None = None
    folder: str = ""  # of its dumps
    namespace: str = ""  # known to a hub alone
    current: bool = True  # False for old dumps, and for a world that a later attempt has replaced
    speed: Speed | None = None  # once steps have been seen

    @cached_property
    def as_past(self) -> "WorldStatus":
        return replace(self, current=False)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.name, self.label, self.namespace

    @property
    def live(self) -> bool:
        return self.source not in (Source.DUMPS, Source.SIDECAR_DUMPS, Source.LOGS)

    @property
    def is_running(self) -> bool:
        """It is in sight and has not ended, though it may be stuck."""
        return self.live and self.current and not self.world.ended_at and self.verdict.state is not State.NO_DATA

    @property
    def relayed(self) -> bool:
        """Whether a hub has it from sidecars. They export each rank's series, and the hub only those of the whole
        job."""
        return self.source in (Source.SIDECARS, Source.SIDECAR_DUMPS)


@dataclass(frozen=True, slots=True)
class Unreadable:
    path: str  # below its dump directory; a worker's address
    reason: str  # one of a few fixed words, fit for a label
    detail: str
    place: str = ""  # a sidecar's pod and node


@dataclass(frozen=True, slots=True)
class Skipped:
    """A file in a watched dump directory that only `analyze` reads."""

    path: str  # below its dump directory
    kind: str  # log or archive
    command: str  # that reads it


@dataclass(frozen=True, slots=True)
class Watched:
    kind: str  # dumps, stats, worker, sidecar or discovery
    path: str
    readable: bool


@dataclass(frozen=True, eq=False)
class View:
    """What one feed sees, or all of them."""

    observations: tuple[Observation, ...] = ()
    records: Mapping[str, Records] = field(default_factory=dict)  # by training job
    syncs: tuple[SyncStatus, ...] = ()  # in a hub, its sidecars' too
    unreadable: tuple[Unreadable, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    watched: tuple[Watched, ...] = ()
    without_probe: tuple[str, ...] = ()  # in a hub, the pods in which no Python has started with the probe
    starting: int = 0  # processes that have a launcher's variables, and no world yet
    files_read: int = 0
    files_refused: Mapping[str, int] = field(default_factory=dict)  # by reason


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshot(View):
    """Its `observations` are only those of the ranks and dumps that this exporter sees itself, for a hub."""

    taken_at: float = 0.0
    jobs: tuple[WorldStatus, ...] = ()
    stuck_syncs: tuple[SyncStatus, ...] = ()
    polled_at: Mapping[str, float] = field(default_factory=dict)  # by feed: when it last read its input
    unjudged: int = 0  # worlds that a fault of the exporter's own leaves without a verdict
    history: IncidentHistory = field(default_factory=IncidentHistory)
    training_job: str = ""  # as configured
    pod: str = ""
    node: str = ""
    note: str = ""  # a banner for the page, such as that this is a recording
