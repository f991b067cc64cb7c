"""Reads the stats directory into live worlds and their jobs' totals."""

import contextlib
import logging
import os
import time
from collections import Counter, defaultdict

from fr_exporter.feeds.decoding.decoder import Decoder
from fr_exporter.feeds.decoding.pool import Pool
from fr_exporter.feeds.dumps.scan import is_below
from fr_exporter.feeds.feed import DEFAULT_NAME, with_awaited_actors
from fr_exporter.feeds.settings import Settings
from fr_exporter.feeds.stats.file_reader import StatsFileReader
from fr_exporter.feeds.stats.job_totals import JobTotals
from fr_exporter.feeds.stats.owners import owner_of
from fr_exporter.feeds.stats.starting import without_false_starts
from fr_exporter.feeds.stats.world import LiveWorld
from fr_exporter.model.records import sync_statuses
from fr_exporter.model.snapshot import Unreadable, View, Watched
from fr_exporter.model.text import clean
from fr_exporter.recorder.live.records import Writer
from fr_exporter.stats.layout import SUFFIX
from fr_exporter.stats.marker import marker_path
from fr_exporter.stats.reader import StatsError

log = logging.getLogger(__name__)

Key = tuple[str, str]  # training job, world

_POLL_SECONDS = 0.4
_SHORTEST_UNHURRIED_STALL = 5.0
_RETIRE_SECONDS = 5.0
MAX_ENDED_WORLDS = 8  # of one job; a crash loop would otherwise fill the tmpfs


class LiveFeed:
    name = "stats"

    def __init__(self, settings: Settings, pool: Pool, directory: str) -> None:
        self._settings, self._directory = settings, directory
        self._decoder = Decoder(pool, 1)
        self._totals = JobTotals(directory)
        self._tracked: dict[str, StatsFileReader] = {}
        self._worlds: dict[Key, LiveWorld] = {}
        self._problems: dict[str, Unreadable] = {}
        self._refused: Counter[str] = Counter()
        self._samples_read = 0
        self._retired_at = 0.0
        self._all_advanced = False  # at the last poll
        self.dump_paths: frozenset[str] = frozenset()

    def poll(self, judged: object = ()) -> View:
        now, clock = time.time(), time.monotonic()
        readable, problems = self._read(now, clock)
        usable = [tracked for path, tracked in self._tracked.items() if tracked.file and path not in problems]
        worlds, superseded = self._sort(without_false_starts(usable, now, self._settings.stall_after))
        if len(worlds) > (most := self._settings.max_jobs):
            worlds = dict(sorted(worlds.items(), key=lambda item: -max(map(_started, item[1])))[:most])
            problems[self._directory] = ("limit", f"holds more worlds than the limit of {most} (--max-jobs)")
        self._worlds = {key: self._worlds.get(key) or LiveWorld(*key, self._settings) for key in worlds}
        ranks = {(t.process.host, t.process.pid): t for members in worlds.values() for t in members}
        parents = {t: ranks[pid] for t in ranks.values() if (pid := (t.process.host, t.process.parent)) in ranks}

        observations = []
        for key, members in worlds.items():
            for member in members:
                if member.fetch_sample(self._decoder):
                    self._samples_read += 1
                    self._worlds[key].note_sample(clock)
                if member.sample_problem:
                    problems[member.path + " (sample)"] = (member.sample_problem.reason, member.sample_problem.detail)
            strangers = {child: parent for child, parent in parents.items() if parent not in members}
            observations.append(self._worlds[key].observe(members, strangers, now, clock, self._dump_visible))
        self.dump_paths = frozenset(t.identity.dump_path for t in usable if t.identity and t.identity.dump_path)

        records = self._totals.update([self._writer(t) for t in self._tracked.values() if t.file], now)
        syncs = sync_statuses(records)
        problems |= {path: ("malformed", detail) for path, detail in self._totals.problems.items()}
        if clock - self._retired_at >= _RETIRE_SECONDS:
            self._retired_at = clock
            self._retire(worlds, superseded, now)
        self._all_advanced = self._all_advance()
        watched = [Watched("stats", clean(self._directory, 512), readable)]
        if not self._tracked and os.path.exists(marker := marker_path(self._directory)):
            watched.append(Watched("probe", clean(marker, 512), False))
        return View(
            observations=tuple(with_awaited_actors(observations, syncs)),
            records=records,
            syncs=syncs,
            unreadable=self._report(problems),
            watched=tuple(watched),
            starting=sum(tracked.starting and tracked.gone_since is None for tracked in usable),
            files_read=self._samples_read,
            files_refused=dict(self._refused),
        )

    def wait(self) -> None:
        """While all ranks advance, every other reading is not judged. It is still made, since it times their ends."""
        time.sleep(_POLL_SECONDS)
        if self._all_advanced:
            with contextlib.suppress(Exception):  # the next poll meets it again, and reports it
                paths = self._tracked.keys()
                _, problems = self._read(time.time(), time.monotonic())
                if not problems and self._tracked.keys() == paths and self._all_advance():
                    time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        self._decoder.close()

    def _all_advance(self) -> bool:
        """Of those that have not gone long ago."""
        now, clock = time.time(), time.monotonic()
        recent = [t for t in self._tracked.values() if t.gone_since is None or now - t.gone_since < _RETIRE_SECONDS]
        return self._settings.stall_after >= _SHORTEST_UNHURRIED_STALL and all(t.advances(clock) for t in recent)

    def _read(self, now: float, clock: float) -> tuple[bool, dict[str, tuple[str, str]]]:
        try:
            paths = [
                os.path.join(self._directory, n) for n in sorted(os.listdir(self._directory)) if n.endswith(SUFFIX)
            ]
        except OSError:
            self._tracked = {}
            return False, {}
        paths = [path for path in paths if path in self._tracked or _written_since(path, self._settings.since)]
        self._tracked = {path: self._tracked.get(path) or StatsFileReader(path) for path in paths}
        problems = {}
        for path in paths:
            try:
                self._tracked[path].read(now, clock)
            except FileNotFoundError:
                del self._tracked[path]
            except OSError as error:
                problems[path] = ("io_error", error.strerror or str(error))
            except StatsError as error:
                problems[path] = ("malformed", str(error))
        return True, problems

    def _sort(self, usable: list[StatsFileReader]) -> tuple[dict[Key, list[StatsFileReader]], list[StatsFileReader]]:
        """Sorts the files into worlds, and lists the superseded ones. A repeated rank begins a new run under the same
        label."""
        worlds: dict[Key, dict[int, StatsFileReader]] = defaultdict(dict)
        superseded: list[StatsFileReader] = []
        for tracked in sorted(usable, key=_started):
            if identity := tracked.identity:
                members = worlds[self._job(tracked), identity.world]
                if earlier := members.get(identity.rank):
                    if earlier.gone_since is None and earlier.end is None:  # a living world stays in sight
                        worlds[self._job(tracked), f"{identity.world}-{earlier.process.pid}"] = dict(members)
                    else:
                        superseded += members.values()
                    members.clear()
                members[identity.rank] = tracked
        return {key: list(members.values()) for key, members in worlds.items()}, superseded

    def _retire(self, worlds: dict[Key, list[StatsFileReader]], superseded: list[StatsFileReader], now: float) -> None:
        def expired(tracked: StatsFileReader) -> bool:
            return tracked.gone_since is not None and now - tracked.gone_since >= self._settings.keep_ended_seconds

        done = [tracked for tracked in superseded if tracked.gone_since is not None]
        done += [t for t in self._tracked.values() if (t.identity is None or t.starting) and t.gone_since is not None]
        ended: Counter[str] = Counter()
        for (name, _), members in sorted(worlds.items(), key=lambda item: -max(map(_started, item[1]))):
            if all(member.gone_since is not None for member in members):
                ended[name] += 1
                if ended[name] > MAX_ENDED_WORLDS or all(map(expired, members)):
                    done += members
        if done := [tracked for tracked in done if tracked.file]:
            for tracked in done:
                tracked.delete_siblings()
            self._totals.retire([self._writer(tracked) for tracked in done])

    def _writer(self, tracked: StatsFileReader) -> Writer:
        assert tracked.file
        place = (
            (tracked.identity.world, tracked.identity.rank)
            if tracked.identity and not tracked.starting
            else (None, None)
        )
        return Writer(tracked.file, self._job(tracked), tracked.gone_since is None, *place)

    def _job(self, tracked: StatsFileReader) -> str:
        name = self._settings.training_job or tracked.process.job or DEFAULT_NAME
        return clean(f"{owner_of(tracked.path)}:{name}") if self._settings.by_user else name

    def _dump_visible(self, path: str) -> bool:
        return any(is_below(path, root) for root in self._settings.roots)

    def _report(self, problems: dict[str, tuple[str, str]]) -> tuple[Unreadable, ...]:
        for path in problems.keys() - self._problems.keys():
            reason, detail = problems[path]
            self._refused[reason] += 1
            log.warning(
                "stats file refused", extra={"fields": {"path": clean(path, 512), "reason": reason, "detail": detail}}
            )
        self._problems = {
            p: Unreadable(clean(p, 512), reason, clean(detail, 300)) for p, (reason, detail) in problems.items()
        }
        return tuple(self._problems.values())


def _written_since(path: str, since: float) -> bool:
    try:
        return not since or os.stat(path).st_mtime >= since
    except OSError:
        return False


def _started(tracked: StatsFileReader) -> float:
    return tracked.identity.started_at if tracked.identity else 0.0
