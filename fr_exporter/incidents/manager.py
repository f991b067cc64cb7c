"""Takes the monitor's snapshots, and on its own thread records incidents and does what their verdicts call for."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from fr_exporter.analysis.offenders import offenders
from fr_exporter.incidents.archive import KEEP_DAYS, Archive, Render
from fr_exporter.incidents.hook import Hook
from fr_exporter.incidents.notifier import Notifier
from fr_exporter.incidents.slowdowns import follow_slowdowns
from fr_exporter.incidents.stuck_syncs import follow_stuck_syncs
from fr_exporter.incidents.tracker import IncidentTracker
from fr_exporter.model.incident import Incident, IncidentAction, IncidentHistory, Offender
from fr_exporter.model.snapshot import Snapshot, WorldStatus

log = logging.getLogger(__name__)

_LOAD_SECONDS = 10.0
_FIRST_VERDICT_WAITS_SECONDS = 2.0
_PARTING_SECONDS = 3.0


@dataclass(frozen=True)
class IncidentSettings:
    state_dir: Path | None = None
    keep_days: float = KEEP_DAYS
    notify: str = field(default="", repr=False)
    on_hang: tuple[str, ...] = ()
    page_url: str = ""


# Is given each incident that a verdict shows, and its world. None may block for long.
Follower = Callable[[Incident, WorldStatus], None]


class IncidentManager:
    def __init__(self, options: IncidentSettings, render: Render, started_at: float) -> None:
        self._options, self._started_at = options, started_at
        self.archive = Archive(render, options.state_dir, options.keep_days)
        self.snapshot = Snapshot()  # the last that it has dealt with, and the history with it
        self.followers: list[Follower] = []
        self._index = self.archive.index
        self._tracker = IncidentTracker(self._index)
        self._actions: Counter[tuple[str, bool]] = Counter()
        self._notifier = Notifier(options.notify, options.page_url, self._index, self.count) if options.notify else None
        self._hook = Hook(options.on_hang, self.archive, self.count) if options.on_hang else None
        for name, action in (("notify", self._notifier), ("on_hang", self._hook)):
            self._actions.update({(name, True): 0, (name, False): 0} if action else {})
        self._offenders: tuple[int, tuple[tuple[Offender, ...], tuple[Offender, ...]]] = (0, ((), ()))
        self._waiting: Snapshot | None = None
        self._arrived = threading.Event()
        self._working = threading.Lock()

    def start(self) -> None:
        self.archive.start()
        self.archive.catch_up(_FIRST_VERDICT_WAITS_SECONDS)  # the stored pauses decide what is due
        threading.Thread(target=self._work, daemon=True).start()

    def note(self, snapshot: Snapshot) -> None:
        """Queues a snapshot without blocking. If several pile up, only the newest is processed."""
        self._waiting = snapshot
        self._arrived.set()

    def stop(self) -> None:
        """Gives the last verdict a moment to be stored and sent."""
        deadline = time.monotonic() + _PARTING_SECONDS
        while time.monotonic() < deadline:
            if not (self._arrived.is_set() or self._working.locked()) and all(
                map(self.settled, self._index.incidents())
            ):
                return
            time.sleep(0.05)

    def settled(self, incident: Incident) -> bool:
        """Whether the incident is stored, and every action for it has been tried."""
        told = self._notifier is None or self._notifier.has_tried(incident)
        return told and not (self._hook and incident.id in self._hook.busy) and self.archive.catch_up(0)

    def count(self, action: str, succeeded: bool) -> None:
        self._actions[action, succeeded] += 1

    def update(self, snapshot: Snapshot) -> None:
        shown = self._tracker.update(snapshot)
        slowed = follow_slowdowns(self._index, snapshot)  # they are recorded, and never acted on
        for stuck in follow_stuck_syncs(self._index, snapshot):
            if self._notifier:
                self._index.mark(stuck.id, IncidentAction.REPORT)
        self._publish(snapshot, shown)
        self.archive.keep(shown | slowed, snapshot)
        for id, job in shown.items():
            if incident := self._index.get(id):
                self._act(incident, job)
        if self._notifier:
            self._notifier.wake()

    def _work(self) -> None:
        self.archive.catch_up(_LOAD_SECONDS)  # or a hang that is already stored would be opened again
        failure = None
        while self._arrived.wait():
            with self._working:
                self._arrived.clear()
                try:
                    assert self._waiting
                    self.update(self._waiting)
                    failure = None
                except Exception as error:
                    if repr(error) != failure:
                        log.exception("cannot follow incidents")
                    failure = repr(error)

    def _act(self, incident: Incident, job: WorldStatus) -> None:
        if incident.seen >= self._started_at:  # what was over before we started is history
            if job.verdict.notify and self._notifier and incident.telling:
                self._index.mark(incident.id, IncidentAction.REPORT)
            if job.verdict.act and self._hook and IncidentAction.ON_HANG not in incident.done:
                self._hook.start(incident)
        for follow in self.followers:
            follow(self._index.get(incident.id) or incident, job)

    def _publish(self, snapshot: Snapshot, shown: dict[str, WorldStatus]) -> None:
        if (revision := self.archive.revision) != self._offenders[0]:
            self._offenders = (revision, offenders(self._index.incidents()))
        history = IncidentHistory(
            self._index.incidents(),
            {job.key: id for id, job in shown.items()},
            self._index.losses(snapshot.jobs, snapshot.taken_at),
            *self._offenders[1],
            actions=dict(self._actions),
            stored=self.archive.stored,
        )
        self.snapshot = replace(snapshot, history=history)
