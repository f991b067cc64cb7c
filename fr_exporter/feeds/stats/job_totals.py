"""Adds up what a job's processes recorded, so that counters neither fall nor double as processes come and go."""

import contextlib
import errno
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from fr_exporter.feeds.stats.archive_file import ArchiveFile
from fr_exporter.feeds.stats.process_totals import ProcessTotals
from fr_exporter.feeds.stats.record_limits import RecordLimits
from fr_exporter.model.records import Records, total
from fr_exporter.recorder.live.archive import ArchivedJob, TotalsArchive
from fr_exporter.recorder.live.records import Writer

ENDED_JOB_SECONDS = 24 * 3600.0  # how long a job with no file left is still exported
MAX_ARCHIVED_JOBS = 256
REMEMBERED_FILES = 1024

_NOTHING = Records()


class JobTotals:
    """Each job's totals. A process counts either from its file or from the archive, and one rename moves it."""

    def __init__(self, directory: str) -> None:
        self.problems: Mapping[str, str] = {}  # by path, as of the last update
        self._directory = directory
        self._file = ArchiveFile(directory)
        self._archive = TotalsArchive()
        self._folded: frozenset[str] = frozenset()
        self._accounts: dict[str, ProcessTotals] = {}  # by file name
        # Files that went without being archived, and when. A living writer makes its own again, under the same name.
        self._missing: dict[str, tuple[ProcessTotals, float]] = {}
        self._written_off: dict[str, ArchivedJob] = {}  # from those too many to remember by name
        self._lost: dict[str, ArchivedJob] | None = None  # the total of both, until either changes
        self._limits: dict[str, RecordLimits] = {}
        self._totals: dict[str, tuple[list[Records], set[object], Records]] = {}  # parts, ranks, and their total
        self._unwritable: str | None = None

    def update(self, writers: Sequence[Writer], now: float) -> Mapping[str, Records]:
        """Each training job's totals. A job whose totals have not changed has the same object again."""
        listed = {self._follow(writer) for writer in writers}
        # Files are looked for before the archive is read, the reverse of the order in which `retire` changes them.
        gone = [name for name in self._accounts.keys() - listed if not self._exists(name)]
        try:
            self._file.refresh()
            problem = self._file.problem or self._unwritable
        except OSError as error:
            problem = f"the archive cannot be read: {error.strerror or error}"
        self._adopt_archive()
        for name in self._accounts.keys() - listed:
            self._accounts[name].end()
        for name in sorted(self._accounts.keys() & gone):
            self._missing[name], self._lost = (self._accounts.pop(name), now), None
        for name in list(self._missing)[:-REMEMBERED_FILES]:
            account, since = self._missing.pop(name)
            self._written_off = self._with(self._written_off, [account], since)

        self.problems = {
            account.writer.file.path: "; ".join(account.problems.values())
            for account in self._accounts.values()
            if account.problems
        } | ({self._file.path: problem} if problem else {})
        return self._add_up(now)

    def retire(self, writers: Sequence[Writer]) -> None:
        """Archives ended writers and deletes their files. Where it cannot, they stay and count; call it again later."""
        names = list(dict.fromkeys(self._follow(writer) for writer in writers if not writer.alive))
        try:
            if not self._folded.issuperset(names):
                with self._file.locked():
                    self._fold(names)
                self._unwritable = None
        except BlockingIOError:
            pass
        except OSError as error:
            self._unwritable = f"ended processes' files are kept, since archiving failed: {error.strerror or error}"
        self._adopt_archive()
        for name in self._folded.intersection(names):
            self._delete(name)

    def _delete(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(self._directory, name))

    def _follow(self, writer: Writer) -> str:
        name = os.path.basename(writer.file.path)
        if name not in self._folded:
            if name in self._missing:
                self._accounts[name], self._lost = self._missing.pop(name)[0], None
            elif name not in self._accounts:
                self._accounts[name] = ProcessTotals(writer)
            self._accounts[name].follow(writer)
        return name

    def _exists(self, name: str) -> bool:
        return os.path.lexists(os.path.join(self._directory, name))

    def _adopt_archive(self) -> None:
        archive = self._file.archive
        if archive is self._archive:
            return
        # Another exporter can have archived more files than the archive names, while this one was held up.
        outrun = archive.folded_ever - self._archive.folded_ever > REMEMBERED_FILES
        self._archive, self._folded = archive, frozenset(archive.folded)
        for name in list(self._accounts):
            if name in self._folded or (outrun and not self._exists(name)):
                del self._accounts[name]
        for name in self._folded.intersection(self._missing):
            del self._missing[name]
            self._lost = None

    def _fold(self, names: Sequence[str]) -> None:
        self._file.refresh()
        self._adopt_archive()
        owed = {name: account for name, (account, _) in self._missing.items() if account.given_up}
        if ended := owed | {name: self._accounts[name] for name in names if name in self._accounts}:
            old = self._archive
            undeleted = filter(self._exists, old.folded[:-REMEMBERED_FILES])
            folded = (*undeleted, *old.folded[-REMEMBERED_FILES:], *ended)
            jobs = self._with(old.jobs, list(ended.values()), time.time())
            self._write(TotalsArchive(jobs, folded, old.folded_ever + len(ended)), ended)

    def _write(self, archive: TotalsArchive, ended: Mapping[str, ProcessTotals]) -> None:
        """Writes the archive. On a full tmpfs it first deletes as few ended files as will make room, since their totals
        are then in memory alone."""
        spare = list(ended)
        while True:
            try:
                return self._file.replace(archive)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not spare:
                    raise
            ended[spare[-1]].given_up = True
            self._delete(spare.pop())

    def _with(self, jobs: Mapping[str, ArchivedJob], ended: list[ProcessTotals], now: float) -> dict[str, ArchivedJob]:
        remaining = _by_job(set(self._accounts.values()).difference(ended))
        result = dict(jobs)
        for job, accounts in _by_job(ended).items():
            earlier = [jobs[job].records] if job in jobs else []
            records = total(earlier + [account.records for account in accounts])
            records = self._limited(job, _for_ranks(records, _ranks(remaining.get(job, []))))
            result.pop(job, None)
            if records != _NOTHING:
                result[job] = ArchivedJob(records, now)
        return dict(list(result.items())[-MAX_ARCHIVED_JOBS:])

    def _limited(self, job: str, records: Records) -> Records:
        if job not in self._limits:
            self._limits[job] = RecordLimits()
        return self._limits[job].apply(records)

    def _add_up(self, now: float) -> dict[str, Records]:
        accounts = _by_job(self._accounts.values())
        if self._lost is None:
            self._lost = self._written_off
            for since, batch in groupby(self._missing.values(), key=lambda missing: missing[1]):
                self._lost = self._with(self._lost, [account for account, _ in batch], since)
        archives = (self._archive.jobs, self._lost)
        recent = {job for jobs in archives for job, ended in jobs.items() if now - ended.at < ENDED_JOB_SECONDS}
        totals = {}
        for job in sorted(accounts.keys() | recent):
            parts = [jobs[job].records for jobs in archives if job in jobs]
            parts += [account.records for account in accounts.get(job, [])]
            ranks = _ranks(accounts.get(job, []))
            known = self._totals.get(job)
            if known is None or known[:2] != (parts, ranks):
                known = (parts, ranks, self._limited(job, _for_ranks(total(parts), ranks)))
            totals[job] = known
        self._totals = totals
        self._limits = {job: limits for job, limits in self._limits.items() if job in totals}
        return {job: records for job, (_, _, records) in totals.items()}


def _by_job(accounts: Iterable[ProcessTotals]) -> Mapping[str, list[ProcessTotals]]:
    jobs = defaultdict(list)
    for account in accounts:
        jobs[account.writer.job].append(account)
    return jobs


def _ranks(accounts: Iterable[ProcessTotals]) -> set[object]:
    return {(None, None), *((account.writer.world, account.writer.rank) for account in accounts)}


def _for_ranks(records: Records, ranks: set[object]) -> Records:
    """Leaves out the series of ranks that have no file any longer, or each restart would leave a world of them
    behind."""
    return replace(records, event_caches={key: c for key, c in records.event_caches.items() if key[:2] in ranks})
