"""Runs the feeds, and publishes what they know as one immutable snapshot."""

import logging
import threading
import time

from fr_exporter.feeds.control.feed import ControlFeed
from fr_exporter.feeds.decoding.pool import Pool
from fr_exporter.feeds.dumps.feed import DumpFeed
from fr_exporter.feeds.feed import Feed, View
from fr_exporter.feeds.settings import Settings
from fr_exporter.feeds.stats.feed import LiveFeed
from fr_exporter.model.records import Records
from fr_exporter.model.snapshot import Job, Snapshot
from fr_exporter.model.verdict import State
from fr_exporter.model.world import ranges
from fr_exporter.monitor.merge import snapshot_of
from fr_exporter.story.summary import summary

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool = pool = Pool(settings.limits)
        live = LiveFeed(settings, pool, settings.stats_dir) if settings.stats_dir else None
        dumps = DumpFeed(settings, pool, lambda: live.dump_paths if live else ())
        polled = ControlFeed(settings, pool) if settings.workers else None
        self._feeds: list[Feed] = [feed for feed in (live, polled, dumps) if feed]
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
            self._pool.release_idle()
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
