"""Runs the feeds, and publishes what they know as one immutable snapshot."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fr_exporter.jobs.dump_feed import DumpFeed
from fr_exporter.jobs.feed import Feed, View
from fr_exporter.jobs.live_feed import LiveFeed
from fr_exporter.jobs.settings import Settings
from fr_exporter.model.records import Records
from fr_exporter.model.snapshot import Job, Snapshot
from fr_exporter.model.summary import summary
from fr_exporter.model.verdict import Activity, State
from fr_exporter.model.world import ranges

log = logging.getLogger(__name__)


def snapshot_of(views: Sequence[View], settings: Settings, now: float) -> Snapshot:
    refused: Counter[str] = Counter()
    for view in views:
        refused.update(view.files_refused)
    return Snapshot(
        taken_at=now,
        jobs=tuple(sorted(_reconcile(views), key=lambda job: (job.name, job.label))),
        records={name: records for view in views for name, records in view.records.items()},
        unreadable=tuple(file for view in views for file in view.unreadable),
        watched=tuple(place for view in views for place in view.watched),
        files_read=sum(view.files_read for view in views),
        files_refused=refused,
        training_job=settings.training_job,
        pod=settings.pod,
        node=settings.node,
        note=settings.note,
    )


def _reconcile(views: Sequence[View]) -> Iterable[Job]:
    """The dumps that a live world writes as it dies are that world, not a second one. They speak for it only where
    they name a culprit and its probes could not."""
    written = {job: files for view in views for job, files in view.written.items()}
    jobs = {(job.name, job.label): job for view in views for job in view.jobs if job not in written}
    live = sorted((job for job in jobs.values() if job.started_at), key=lambda job: -(job.started_at or 0.0))
    for job, files in written.items():
        owner = next((other for other in live if other.label == job.label or _wrote(other, files)), None)
        if owner is None:
            jobs.setdefault((job.name, job.label), job)
        elif job.verdict.culprits and not owner.verdict.culprits and owner.label != job.label and _has_stopped(owner):
            jobs[owner.name, owner.label] = replace(job, name=owner.name, label=owner.label, attempt=owner.attempt)
    return jobs.values()


def _wrote(job: Job, files: Mapping[str, float]) -> bool:
    paths = (rank.probe.dump_path for rank in job.world.ranks.values() if rank.probe)
    return any(files.get(path, 0.0) >= (job.started_at or 0.0) for path in paths)


def _has_stopped(job: Job) -> bool:
    return {Activity.RUNNING, Activity.PAUSED, Activity.EXITED}.isdisjoint(job.verdict.activity.values())


class Monitor:
    def __init__(self, settings: Settings, more: Sequence[Feed] = ()) -> None:
        self._settings = settings
        live = LiveFeed(settings, settings.stats_dir) if settings.stats_dir else None
        dumps = DumpFeed(settings, lambda: live.dump_paths if live else ())
        self._feeds: list[Feed] = [*([live] if live else []), *more, dumps]
        self._views: dict[Feed, View] = {}
        self._threads = [threading.Thread(target=self._follow, args=(feed,), daemon=True) for feed in self._feeds]
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._logged: dict[tuple[str, str], object] = {}
        self.snapshot = Snapshot(training_job=settings.training_job, pod=settings.pod, node=settings.node)

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    @property
    def ready(self) -> bool:
        """Every input has been read once."""
        return len(self._views) == len(self._feeds)

    @property
    def healthy(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(2.0)
        for feed in self._feeds:
            feed.close()
        for job in self.snapshot.jobs:
            _log_verdict("last verdict", job, self.snapshot.records.get(job.name))

    def _follow(self, feed: Feed) -> None:
        failure = None
        while not self._stopping.is_set():
            try:
                if (view := feed.poll()) is not None:
                    self._publish(feed, view)
                failure = None
            except Exception as error:  # a fault of ours on one input must not end the watch
                if repr(error) != failure and not self._stopping.is_set():
                    log.exception("cannot update", extra={"fields": {"feed": type(feed).__name__}})
                failure = repr(error)
            feed.wait()

    def _publish(self, feed: Feed, view: View) -> None:
        with self._lock:
            views = self._views | {feed: view}
            self.snapshot = snapshot_of([views[f] for f in self._feeds if f in views], self._settings, time.time())
            self._views = views
            verdicts = {}
            for job in self.snapshot.jobs:
                key, verdict = (job.name, job.label), job.verdict
                verdicts[key] = (verdict.state, [(c.rank, c.cause) for c in verdict.culprits], verdict.suspects)
                if verdicts[key] != self._logged.get(key):
                    _log_verdict("verdict", job, self.snapshot.records.get(job.name))
            self._logged = dict(verdicts)


def _log_verdict(message: str, job: Job, records: Records | None) -> None:
    verdict = job.verdict
    fields = {
        "training_job": job.name,
        "world": job.label,
        "state": verdict.state.value,
        "culprits": [{"rank": culprit.rank, "cause": culprit.cause.value} for culprit in verdict.culprits],
        "suspects": ranges(verdict.suspects),
        "waiting": len(verdict.waiting),
        "summary": summary(job, records),
    }
    level = logging.WARNING if verdict.state in (State.DESYNC, State.STALLED) else logging.INFO
    log.log(level, message, extra={"fields": fields})
