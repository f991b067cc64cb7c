"""Keeps the incidents and their evidence: in memory, and with a state directory also on disk."""

import contextlib
import logging
import sqlite3
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from fr_exporter.incidents.index import IncidentIndex
from fr_exporter.incidents.store import Store
from fr_exporter.incidents.writer import StoreWriter
from fr_exporter.model.incident import Incident
from fr_exporter.model.snapshot import Snapshot, WorldStatus

log = logging.getLogger(__name__)

KEEP_DAYS = 30
MAX_STORED = 5000
MAX_UNSTORED = 200
MAX_PAGE_BYTES = 512 << 10  # compressed; the page folds ranks, and stays far below this at any size
_PAGES_IN_MEMORY = 32
_PROGRESS_SECONDS = 10.0  # between writes of an incident that has only grown older
_PRUNE_SECONDS = 60.0

Render = Callable[[WorldStatus, Snapshot], str]


class Archive:
    def __init__(self, render: Render, directory: Path | None = None, keep_days: float = KEEP_DAYS) -> None:
        self._render, self._keep_seconds = render, keep_days * 86400
        self.index = IncidentIndex(self._save)
        self.revision = 0  # rises when any incident changes in more than its age
        self._store = Store(directory) if directory else None
        self._pages: dict[str, bytes] = {}
        self._on_page: dict[str, Incident] = {}  # each as it was when its page was kept
        self._pruned_at = 0.0
        self._writer = StoreWriter(self._store, self._adopt) if self._store else None

    def start(self) -> None:
        if self._writer:
            self._writer.start()

    @property
    def stored(self) -> bool | None:
        return self._writer.works if self._writer else None

    @property
    def locked_out(self) -> bool:
        """Another exporter has the state directory."""
        return self._writer is not None and self._writer.locked_out

    def catch_up(self, seconds: float) -> bool:
        return self._writer is None or self._writer.catch_up(seconds)

    def evidence(self, id: str) -> str | None:
        """The incident's part of the page, as it was rendered at the time."""
        with contextlib.suppress(sqlite3.Error, zlib.error):
            page = self._pages.get(id) or (self._store.evidence(id) if self._store else None)
            return zlib.decompress(page).decode() if page else None
        return None

    def keep(self, shown: Mapping[str, WorldStatus], snapshot: Snapshot) -> None:
        for id, job in shown.items():
            if incident := self.index.get(id):
                self._keep_page(incident, job, snapshot)
        if abs(snapshot.taken_at - self._pruned_at) >= _PRUNE_SECONDS:
            self._pruned_at = snapshot.taken_at
            self._prune(snapshot.taken_at - self._keep_seconds, set(shown))

    def _keep_page(self, incident: Incident, job: WorldStatus, snapshot: Snapshot) -> None:
        shown = self._on_page.get(incident.id)
        lost_its_culprit = bool(incident.culprits) and not job.verdict.culprits
        if lost_its_culprit or (shown and not _is_outdated(shown, incident, job)):
            return
        self._on_page[incident.id] = incident
        try:
            page = zlib.compress(self._render(job, snapshot).encode(errors="replace"))
        except Exception:
            log.exception("cannot keep an incident's evidence")
            return
        if len(page) <= MAX_PAGE_BYTES:
            self._pages[incident.id] = page
            if len(self._pages) > _PAGES_IN_MEMORY:
                del self._pages[next(iter(self._pages))]
            if self._writer:
                self._writer.save_evidence(incident.id, page)

    def _save(self, before: Incident | None, after: Incident) -> None:
        news = before is None or replace(before, seen=after.seen, began=after.began, summary=after.summary) != after
        self.revision += news
        if self._writer and (news or (before and before.seen // _PROGRESS_SECONDS != after.seen // _PROGRESS_SECONDS)):
            self._writer.save(after)

    def _adopt(self, incidents: list[Incident]) -> None:
        for incident in incidents:  # what is left of their worlds may tell less than what was stored
            self._on_page.setdefault(incident.id, incident)
        self.index.adopt(incidents)
        self.revision += 1
        self._pruned_at = 0.0

    def _prune(self, before: float, shown: set[str]) -> None:
        gone = self.index.prune(before, MAX_STORED if self._store else MAX_UNSTORED, shown)
        self.revision += bool(gone)
        for id in gone:
            self._pages.pop(id, None)
            self._on_page.pop(id, None)
        if self._writer and gone:
            self._writer.forget(gone)


def _is_outdated(shown: Incident, incident: Incident, job: WorldStatus) -> bool:
    """When there is news, when more is known of a culprit, such as its operation's name, and as the hang doubles in
    length. What ranks do as they fail is no news."""
    hang = job.verdict.hang
    stands = bool(incident.slowdown or (hang and hang.failed_at is None)) and incident.ended is None
    reworded = [c.evidence for c in shown.culprits] != [c.evidence for c in incident.culprits]
    doubled = incident.seen - shown.seen >= shown.seen - incident.began
    return _news(shown) != _news(incident) or (stands and (reworded or doubled))


def _news(incident: Incident) -> object:
    return [(c.rank, c.cause) for c in incident.culprits], bool(incident.paged)
