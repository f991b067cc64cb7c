"""Holds the incidents in memory, with the totals that are counted from them."""

import threading
from collections.abc import Callable, Container, Iterable
from dataclasses import replace

from fr_exporter.model.incident import Incident, IncidentAction, Loss, LossKey, Outcome, WorldKey
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.verdict import Cause, Kind

_CAUSES = (*(cause.value for cause in Cause), "unknown")
_KEEP_ACCOUNTS_SECONDS = 3600.0  # after the job has gone


class IncidentIndex:
    """The incidents in memory. Any thread may read it and `mark` it."""

    def __init__(self, on_change: Callable[[Incident | None, Incident], None] = lambda before, after: None) -> None:
        self._on_change = on_change
        self._lock = threading.RLock()
        self._incidents: dict[str, Incident] = {}
        self._latest: dict[WorldKey, str] = {}
        self._counted: dict[str, float] = {}  # by incident: its GPU-seconds that are in the losses
        self._losses: dict[LossKey, Loss] = {}
        self._accounts_seen: dict[tuple[str, str], float] = {}
        self._sorted: tuple[Incident, ...] | None = ()
        self._pauses: dict[tuple[str, str], dict[str, float]] | None = None

    def get(self, id: str) -> Incident | None:
        return self._incidents.get(id)

    def latest(self, key: WorldKey) -> Incident | None:
        """Of the world's hangs."""
        return self._incidents.get(self._latest.get(key, ""))

    def incidents(self) -> tuple[Incident, ...]:
        """All incidents, newest first. It is the same object until one of them changes."""
        with self._lock:
            if self._sorted is None:
                self._sorted = tuple(sorted(self._incidents.values(), key=lambda incident: -incident.began))
            return self._sorted

    def open(self, *, slowdowns: bool = False) -> list[Incident]:
        """The hangs, or else the slowdowns."""
        of_worlds = (own for own in self.incidents() if own.kind is not Kind.WEIGHT_SYNC)
        return [own for own in of_worlds if own.ended is None and bool(own.slowdown) == slowdowns]

    def pauses(self, owner: tuple[str, str]) -> dict[str, float]:
        """The lines at which this job has stood still and then resumed, each with its longest time."""
        with self._lock:
            if self._pauses is None:
                self._pauses = {}
                resumed = (incident for incident in self._incidents.values() if incident.outcome is Outcome.RESUMED)
                for incident in sorted(resumed, key=lambda incident: incident.seconds):
                    self._pauses.setdefault(incident.owner, {}).update(dict.fromkeys(incident.lines, incident.seconds))
            return self._pauses.get(owner, {})

    def put(self, incident: Incident) -> None:
        with self._lock:
            before = self._incidents.get(incident.id)
            incident = replace(incident, done=incident.done | before.done) if before else incident
            if incident != before:
                self._enter(incident)
                self._count(incident)
                self._on_change(before, incident)

    def mark(self, id: str, step: IncidentAction) -> None:
        with self._lock:
            if incident := self._incidents.get(id):
                self.put(replace(incident, done=frozenset({step})))

    def adopt(self, stored: Iterable[Incident]) -> None:
        """Adds stored incidents, which an earlier exporter has counted already."""
        with self._lock:
            for incident in stored:
                if incident.id not in self._incidents:
                    self._enter(incident)
                    if _counts(incident):
                        self._counted[incident.id] = incident.gpu_seconds_lost

    def prune(self, before: float, most: int, shown: Container[str]) -> list[str]:
        """Drops old incidents, and returns their ids. If there are too many, pauses that paged nobody go first. Those
        in `shown` stay, or they would be opened again."""
        with self._lock:
            closed = [i for i in self.incidents() if i.ended is not None and i.id not in shown]
            closed.sort(key=lambda i: (i.seen >= before, i.outcome is not Outcome.RESUMED or bool(i.paged), i.began))
            gone = closed[: max(sum(i.seen < before for i in closed), len(self._incidents) - most)]
            for incident in gone:
                del self._incidents[incident.id]
                self._counted.pop(incident.id, None)
                if self._latest.get(incident.key) == incident.id:
                    del self._latest[incident.key]
                self._sorted = self._pauses = None
            return [incident.id for incident in gone]

    def losses(self, jobs: Iterable[WorldStatus], now: float) -> dict[LossKey, Loss]:
        """The totals by job and cause. A live job's counters begin at zero, or Prometheus would not see its first
        incident as an increase."""
        with self._lock:
            for job in jobs:
                self._accounts_seen[job.name, job.namespace] = now
                if job.live and len(job.world.ranks) == job.world.size:
                    for cause in _CAUSES:
                        self._losses.setdefault(LossKey(job.name, job.namespace, job.relayed, cause), Loss())
            seen = self._accounts_seen
            self._accounts_seen = {owner: at for owner, at in seen.items() if now - at < _KEEP_ACCOUNTS_SECONDS}
            self._losses = {a: loss for a, loss in self._losses.items() if a[:2] in self._accounts_seen}
            return dict(self._losses)

    def _enter(self, incident: Incident) -> None:
        self._incidents[incident.id], self._sorted = incident, None
        if incident.outcome is Outcome.RESUMED:
            self._pauses = None
        latest = self.latest(incident.key)
        if not incident.slowdown and (latest is None or incident.began >= latest.began):
            self._latest[incident.key] = incident.id

    def _count(self, incident: Incident) -> None:
        if _counts(incident):
            account = LossKey(incident.job, incident.namespace, incident.relayed, incident.cause)
            loss, counted = self._losses.get(account, Loss()), self._counted.get(incident.id)
            more = max(incident.gpu_seconds_lost - (counted or 0.0), 0.0)
            self._losses[account] = Loss(loss.incidents + (counted is None), loss.gpu_seconds + more)
            self._counted[incident.id] = (counted or 0.0) + more


def _counts(incident: Incident) -> bool:
    """Whether the incident counts in the totals yet. Its cause must be settled, since a counter cannot go down."""
    return bool(incident.culprits or incident.slowdown) or (incident.telling and incident.ended is not None)
