"""Reads the dump directories, and watches them for `serve`."""

import os
import time
from collections.abc import Callable, Collection
from dataclasses import replace

from fr_exporter.feeds.decoding.decoder import Decoder
from fr_exporter.feeds.decoding.pool import Pool
from fr_exporter.feeds.dumps.files import DumpFiles
from fr_exporter.feeds.dumps.scan import Scanner
from fr_exporter.feeds.dumps.skipped import skipped
from fr_exporter.feeds.dumps.worlds import DumpWorlds
from fr_exporter.feeds.settings import Settings
from fr_exporter.model.snapshot import Skipped, Unreadable, View, Watched
from fr_exporter.model.text import clean

_HALF_WRITTEN_SECONDS = 10.0
_TICK_SECONDS = 0.5
_GATHER_SECONDS = 0.05
_QUIET_SECONDS = 1.0
_TIMINGS_AT_LATEST_SECONDS = 30.0


class Directories:
    def __init__(self, settings: Settings, pool: Pool, patience: float) -> None:
        self.settings = settings
        self.decoder = Decoder(pool, settings.decode_workers)
        self.scanner = Scanner(settings.naming)
        self.files = DumpFiles(self.decoder, patience, settings.limits.ranks)
        self.worlds = DumpWorlds(settings)

    def view(self) -> View:
        folders = [Unreadable(clean(path, 512), *problem) for path, problem in sorted(self.scanner.problems.items())]
        return View(
            observations=tuple(entry.observation for entry in self.worlds.jobs.values()),
            unreadable=(*folders, *self.files.unreadable(), *self.worlds.over_limit),
            watched=tuple(
                Watched("dumps", clean(r.path, 512), os.access(r.path, os.R_OK | os.X_OK)) for r in self.settings.roots
            ),
            files_read=self.files.read,
            files_refused=dict(self.files.refused),
        )


class DumpFeed:
    name = "dumps"

    def __init__(self, settings: Settings, pool: Pool, local_dumps: Callable[[], Collection[str]]) -> None:
        """`local_dumps` gives the paths that the ranks in the stats directory will write."""
        from fr_exporter.feeds.dumps.watcher import Watcher  # `analyze` need not load watchdog

        self._settings = settings
        self._local_dumps = local_dumps
        self._directories = Directories(settings, pool, _HALF_WRITTEN_SECONDS)
        self._watcher = Watcher(() if settings.local_ranks_only else settings.roots, settings.naming)
        self._skipped: tuple[Skipped, ...] = ()
        self._last: View | None = None
        self._scanned_at = -float("inf")
        self._changed_at = self._timed_at = time.monotonic()
        self._scan_seconds = 0.0

    def poll(self, judged: object = ()) -> View | None:
        directories, settings, now = self._directories, self._settings, time.monotonic()
        self._watcher.follow()
        cheap = settings.local_ranks_only or directories.files.unsettled
        if self._watcher.changed.is_set() or now - self._scanned_at >= (
            _TICK_SECONDS if cheap else settings.rescan_seconds
        ):
            self._watcher.changed.clear()
            others: list[str] = []
            if settings.local_ranks_only:
                found = directories.scanner.look_up(settings.roots, self._local_dumps())
            else:
                found = directories.scanner.walk(settings.roots, others)
            found = {path: file for path, file in found.items() if file.stamp.modified_ns >= settings.since * 1e9}
            self._scan_seconds = time.monotonic() - now
            directories.files.refresh(found, time.time())
            others += (path for path, file in directories.files.files.items() if not (file.dump or file.reported))
            self._skipped = skipped(others, settings.roots)
            self._scanned_at = time.monotonic()
            if directories.worlds.update(directories.files.files.values()):
                self._changed_at = time.monotonic()
                return self._publish()
        elif self._timed_at > self._changed_at:
            return None
        if now - self._changed_at >= _QUIET_SECONDS or now - self._timed_at >= _TIMINGS_AT_LATEST_SECONDS:
            directories.worlds.settle()
            self._timed_at = time.monotonic()
        return self._publish()

    def _publish(self) -> View | None:
        view, last = replace(self._directories.view(), skipped=self._skipped), self._last
        self._last = view
        return None if view == last else view

    def wait(self) -> None:
        if self._watcher.changed.wait(_TICK_SECONDS):
            time.sleep(min(max(_GATHER_SECONDS, 2 * self._scan_seconds), 1.0))  # one scan for a burst of events

    def close(self) -> None:
        self._watcher.close()
        self._directories.decoder.close()
