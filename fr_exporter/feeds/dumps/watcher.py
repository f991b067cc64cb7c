"""Wakes the scan when a dump directory changes. Only a hint: inotify misses other hosts' writes, and can overflow."""

import logging
import os
import threading
from collections.abc import Sequence

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from fr_exporter.feeds.settings import Root
from fr_exporter.recorder.dumps.names import Naming

log = logging.getLogger(__name__)

# Not opens and reads, or our own reading would wake us.
_EVENTS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
]


class _Handler(events.FileSystemEventHandler):
    def __init__(self, root: Root, naming: Naming, changed: threading.Event) -> None:
        self._root, self._naming, self._changed = root, naming, changed

    def dispatch(self, event: events.FileSystemEvent) -> None:
        for path in filter(None, (event.src_path, event.dest_path)):
            relative = os.fsdecode(path).removeprefix(self._root.path).lstrip("/")
            if f"{relative}/".startswith(self._root.only or "") and (
                event.is_directory or self._naming.parse(relative)
            ):
                self._changed.set()


class Watcher:
    def __init__(self, roots: Sequence[Root], naming: Naming) -> None:
        self.changed = threading.Event()
        self._naming = naming
        self._observer = Observer()
        self._observer.start()
        self._watches: dict[Root, tuple[object, ObservedWatch | None]] = dict.fromkeys(roots, (None, None))

    def follow(self) -> None:
        """Call it often: a directory may appear late, or be replaced, and a watch stays with the old one."""
        for root, (watched, watch) in self._watches.items():
            identity = _identity(root.path)
            emitters = {emitter.watch for emitter in self._observer.emitters if emitter.is_alive()}
            if identity == watched and (watch is None or watch in emitters):
                continue
            if watch:
                self._observer.unschedule(watch)
            self._watches[root] = (identity, self._watch(root) if identity else None)
            self.changed.set()

    def close(self) -> None:
        self._observer.stop()

    def _watch(self, root: Root) -> ObservedWatch | None:
        handler = _Handler(root, self._naming, self.changed)
        try:
            return self._observer.schedule(handler, root.path, recursive=not root.only, event_filter=_EVENTS)
        except OSError as error:
            log.warning(
                "cannot watch; relying on the rescan", extra={"fields": {"path": root.path, "error": str(error)}}
            )
            return None


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
