"""Writes to the store on a thread of its own, so that a disk that is full or hangs holds up nothing else."""

import fcntl
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from typing import IO

from fr_exporter.incidents.store import Store
from fr_exporter.model.incident import Incident

log = logging.getLogger(__name__)

_IN_USE = "another exporter is using it"
_RETRY_SECONDS = 2.0
_MAX_UNWRITTEN_PAGES = 64


class StoreWriter:
    def __init__(self, store: Store, on_load: Callable[[list[Incident]], None]) -> None:
        self._store, self._on_load = store, on_load
        self._changed = threading.Condition()
        self._incidents: dict[str, Incident] = {}
        self._evidence: dict[str, bytes] = {}
        self._gone: set[str] = set()
        self._lock_file: IO[bytes] | None = None
        self._loaded = False
        self._problem: str | None = None  # empty once the store has worked

    def start(self) -> None:
        threading.Thread(target=self._work, daemon=True).start()

    @property
    def works(self) -> bool:
        return self._problem == ""

    @property
    def locked_out(self) -> bool:
        return self._problem == _IN_USE

    def save(self, incident: Incident) -> None:
        with self._changed:
            self._incidents[incident.id] = incident
            self._changed.notify_all()

    def save_evidence(self, id: str, page: bytes) -> None:
        with self._changed:
            self._evidence[id] = page
            if len(self._evidence) > _MAX_UNWRITTEN_PAGES:
                del self._evidence[next(iter(self._evidence))]
            self._changed.notify_all()

    def forget(self, ids: Iterable[str]) -> None:
        with self._changed:
            for id in ids:
                self._incidents.pop(id, None)
                self._evidence.pop(id, None)
                self._gone.add(id)
            self._changed.notify_all()

    def catch_up(self, seconds: float) -> bool:
        """Waits until all is written, or cannot be. False where it is still at work after `seconds`."""
        with self._changed:
            return self._changed.wait_for(lambda: bool(self._problem) or (self.works and not self._behind()), seconds)

    def _behind(self) -> bool:
        return bool(self._incidents or self._evidence or self._gone)

    def _work(self) -> None:
        while True:
            try:
                self._load()
                self._write()
                problem = ""
            except BlockingIOError:
                problem = _IN_USE
            except (sqlite3.Error, OSError) as error:
                problem = getattr(error, "strerror", None) or str(error)
            fields = {"state_dir": str(self._store.directory)}
            if problem and problem != self._problem:
                log.error(
                    "cannot store incidents; they are kept in memory", extra={"fields": fields | {"why": problem}}
                )
            elif self._problem and not problem:
                log.info("storing incidents again", extra={"fields": fields})
            with self._changed:
                self._problem = problem
                self._changed.notify_all()
                if not problem:
                    self._changed.wait_for(self._behind)
            if problem:
                time.sleep(_RETRY_SECONDS)

    def _load(self) -> None:
        """Locks the state directory and loads it, once. Two writers would each take the other's open incidents for
        lost."""
        if self._loaded:
            return
        self._store.directory.mkdir(parents=True, exist_ok=True)
        self._lock_file = self._lock_file or (self._store.directory / "lock").open("ab")
        fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        incidents, unreadable = self._store.incidents()
        if unreadable:
            log.warning("some stored incidents cannot be read", extra={"fields": {"count": unreadable}})
        self._on_load(incidents)
        self._loaded = True

    def _write(self) -> None:
        with self._changed:
            incidents, evidence, gone = dict(self._incidents), dict(self._evidence), set(self._gone)
        self._store.write(incidents.values(), evidence, gone)
        with self._changed:
            self._incidents = {id: new for id, new in self._incidents.items() if new is not incidents.get(id)}
            self._evidence = {id: new for id, new in self._evidence.items() if new is not evidence.get(id)}
            self._gone -= gone
