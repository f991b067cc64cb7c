"""Takes the monitor's snapshots, and on its own thread records, assesses and acts."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from fr_exporter.incidents.archive import KEEP_DAYS, Archive, Render
from fr_exporter.incidents.hook import Hook
from fr_exporter.incidents.notifier import Notifier
from fr_exporter.incidents.offenders import offenders
from fr_exporter.incidents.tracker import OLD_DUMPS_SECONDS, Sighting, Tracker
from fr_exporter.incidents.triage import Thresholds
from fr_exporter.model.incident import Assessment, History, Incident, Kind, Offender, Step
from fr_exporter.model.snapshot import Snapshot

log = logging.getLogger(__name__)

_LOAD_SECONDS = 10.0
_PARTING_SECONDS = 3.0


@dataclass(frozen=True)
class Orders:
    thresholds: Thresholds = field(default_factory=Thresholds)
    state_dir: Path | None = None
    keep_days: float = KEEP_DAYS
    notify: str = field(default="", repr=False)
    on_hang: tuple[str, ...] = ()
    act_after: float | None = None  # None for when it pages
    page_url: str = ""


# Is given each incident that a verdict shows, and whether the time to act on it has come. None may block for long.
Follower = Callable[[Incident, Sighting, bool], None]


class Desk:
    def __init__(self, orders: Orders, render: Render, started_at: float) -> None:
        self._orders, self._started_at = orders, started_at
        self.archive = Archive(render, orders.state_dir, orders.keep_days)
        self.snapshot = Snapshot()  # the last that it has dealt with, and the history with it
        self.followers: list[Follower] = []
        self._book = self.archive.book
        self._tracker = Tracker(self._book, orders.thresholds)
        self._actions: Counter[tuple[str, bool]] = Counter()
        self._notifier = Notifier(orders.notify, orders.page_url, self._book, self.count) if orders.notify else None
        self._hook = Hook(orders.on_hang, self.archive, self.count) if orders.on_hang else None
        for name, action in (("notify", self._notifier), ("on_hang", self._hook)):
            self._actions.update({(name, True): 0, (name, False): 0} if action else {})
        self._offenders: tuple[int, tuple[tuple[Offender, ...], tuple[Offender, ...]]] = (0, ((), ()))
        self._waiting: Snapshot | None = None
        self._arrived = threading.Event()
        self._working = threading.Lock()

    def start(self) -> None:
        self.archive.start()
        threading.Thread(target=self._work, daemon=True).start()

    def note(self, snapshot: Snapshot) -> None:
        """Never blocks. Of snapshots that pile up, only the newest is looked at."""
        self._waiting = snapshot
        self._arrived.set()

    def stop(self) -> None:
        """Gives the last verdict a moment to be stored and sent."""
        deadline = time.monotonic() + _PARTING_SECONDS
        while time.monotonic() < deadline:
            if not (self._arrived.is_set() or self._working.locked()) and all(
                map(self.settled, self._book.incidents())
            ):
                return
            time.sleep(0.05)

    def settled(self, incident: Incident) -> bool:
        """It is stored, and whatever was to be done about it has been tried."""
        told = self._notifier is None or self._notifier.has_tried(incident)
        return told and not (self._hook and incident.id in self._hook.busy) and self.archive.catch_up(0)

    def count(self, action: str, succeeded: bool) -> None:
        self._actions[action, succeeded] += 1

    def update(self, snapshot: Snapshot) -> None:
        sightings = self._tracker.update(snapshot)
        self._publish(snapshot, sightings)  # first, so that nothing below can hold up a page
        self.archive.keep(sightings, snapshot)
        for sighting in sightings:
            if incident := self._book.get(sighting.id or ""):
                self._act(incident, sighting)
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

    def _act(self, incident: Incident, sighting: Sighting) -> None:
        ripe = self._is_ripe(incident, sighting)
        if ripe and self._notifier and incident.telling:
            self._book.mark(incident.id, Step.REPORT)
        # Never on suspects alone, and a culprit that holds nobody up does not explain the wait.
        ripe = ripe and any(assessment.kind is not Kind.WRONG_RESULT for assessment in sighting.assessments)
        if ripe and self._hook and Step.ON_HANG not in incident.done:
            self._hook.start(incident)
        for follow in self.followers:
            follow(self._book.get(incident.id) or incident, sighting, ripe)

    def _is_ripe(self, incident: Incident, sighting: Sighting) -> bool:
        hang, after = sighting.hang, self._orders.act_after
        if hang.paused or hang.seen < self._started_at:  # what was over before we started is history
            return False
        if not sighting.job.live and hang.seen - hang.began - hang.waited > OLD_DUMPS_SECONDS:  # a fresh copy of them
            return False
        return sighting.due if after is None else incident.seconds - (hang.waited - hang.stood) >= after

    def _publish(self, snapshot: Snapshot, sightings: list[Sighting]) -> None:
        if (revision := self.archive.revision) != self._offenders[0]:
            self._offenders = (revision, offenders(self._book.incidents()))
        assessed = {sighting.job.key: sighting.assessments for sighting in sightings}
        for job in snapshot.jobs:  # culprits with no hang
            assessed.setdefault(
                job.key, tuple(Assessment(c.rank, Kind.WRONG_RESULT, False) for c in job.verdict.culprits)
            )
        history = History(
            self._book.incidents(),
            {sighting.job.key: sighting.id for sighting in sightings if sighting.id},
            assessed,
            self._book.losses(snapshot.jobs, snapshot.taken_at),
            *self._offenders[1],
            actions=dict(self._actions),
            stored=self.archive.stored,
        )
        self.snapshot = replace(snapshot, history=history)
