"""A hang or a slowdown as a record that outlasts it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from fr_exporter.model.verdict import Cause, Kind

WorldKey = tuple[str, str, str]  # `Job.key`


class Outcome(Enum):
    RESUMED = "resumed"
    ENDED = "ended"
    RESTARTED = "restarted"


class IncidentAction(Enum):
    """An action that is taken at most once for an incident."""

    REPORT = "report"  # it was found to be worth a notification
    NOTIFY = "notify"
    NOTIFY_END = "notify_end"
    ON_HANG = "on_hang"
    END_HANG = "end_hang"


@dataclass(frozen=True, slots=True)
class CulpritRecord:
    """A culprit, with all that is needed to find it once its pod has gone."""

    rank: int
    cause: Cause
    kind: Kind
    evidence: str = ""
    node: str = ""  # the host, where no node was given
    host: str = ""
    pod: str = ""
    gpu_uuid: str = ""
    function: str = ""
    file: str = ""
    line: int = 0
    error: str = ""
    library_call: str = ""  # that its line was in

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}" if self.file else ""


@dataclass(frozen=True, slots=True)
class SlowdownRecord:
    step_seconds: float
    usual_step_seconds: float
    lost_seconds: float  # that its steps took more than usual
    cause: str = "unknown"  # the largest cost, when it was found to last
    where: str = ""
    ranks: tuple[int, ...] = ()  # the first few
    nodes: tuple[str, ...] = ()  # at fault, and so only for a slow GPU or link


@dataclass(frozen=True, slots=True)
class Incident:
    """One hang or lasting slowdown of one world. `incidents/schema.py` has its stored form."""

    id: str
    job: str
    world: str
    namespace: str
    relayed: bool  # a hub saw it through sidecars
    size: int
    began: float
    seen: float  # when it was last known to go on
    named: float | None = None
    paged: float | None = None
    ended: float | None = None
    outcome: Outcome | None = None
    kind: Kind = Kind.HANG
    summary: str = ""
    fragment: bool = False  # the exporter was meant to see only a part of the world
    culprits: tuple[CulpritRecord, ...] = ()  # the first few
    culprit_count: int = 0
    suspects: tuple[int, ...] = ()  # likewise
    suspect_count: int = 0
    lines: tuple[str, ...] = ()  # where its culprits have been seen, as `Culprit.pause_key`
    done: frozenset[IncidentAction] = frozenset()
    slowdown: SlowdownRecord | None = None
    vanished_node: str = ""

    @property
    def key(self) -> WorldKey:
        return self.job, self.world, self.namespace

    @property
    def owner(self) -> tuple[str, str]:
        """The job's name and namespace, which are the same across its worlds and attempts."""
        return self.job, self.namespace

    @property
    def seconds(self) -> float:
        return max((self.ended or self.seen) - self.began, 0.0)

    @property
    def gpu_seconds_lost(self) -> float:
        return (self.slowdown.lost_seconds if self.slowdown else self.seconds) * self.size

    @property
    def cause(self) -> str:
        if self.slowdown:
            return self.slowdown.cause
        return self.culprits[0].cause.value if self.culprits else "unknown"

    @property
    def nodes(self) -> tuple[str, ...]:
        """That are at fault."""
        of_culprits = filter(None, [culprit.node for culprit in self.culprits] or [self.vanished_node])
        return self.slowdown.nodes if self.slowdown else tuple(dict.fromkeys(of_culprits))

    @property
    def telling(self) -> bool:
        """Whether it is worth reporting. Every pod of a hung job sees its own ranks wait, so a pod needs a culprit."""
        return bool(self.culprits) or not self.fragment


class LossKey(NamedTuple):
    job: str
    namespace: str
    relayed: bool
    cause: str


class Loss(NamedTuple):
    incidents: int = 0
    gpu_seconds: float = 0.0


class Offender(NamedTuple):
    """A node or a source line, with the incidents that it explains best."""

    name: str
    jobs: int
    incidents: tuple[Incident, ...]  # newest first

    @property
    def repeats(self) -> bool:
        return self.jobs > 1


@dataclass(frozen=True, slots=True, eq=False)
class IncidentHistory:
    """What is known of incidents at one moment."""

    incidents: tuple[Incident, ...] = ()  # newest first
    current: Mapping[WorldKey, str] = field(default_factory=dict)  # the incident that a world's verdict shows
    losses: Mapping[LossKey, Loss] = field(default_factory=dict)  # since the exporter started
    nodes: tuple[Offender, ...] = ()  # the worst first
    lines: tuple[Offender, ...] = ()
    actions: Mapping[tuple[str, bool], int] = field(default_factory=dict)  # by name, and whether it succeeded
    stored: bool | None = None  # None without a state directory
