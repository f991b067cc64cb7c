"""Runs the feeds, and publishes what they know as one immutable snapshot."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from fr_exporter.analysis import Policy
from fr_exporter.analysis.stuck_syncs import stuck_syncs
from fr_exporter.feeds.control.feed import ControlFeed
from fr_exporter.feeds.decoding.pool import Pool
from fr_exporter.feeds.dumps.feed import DumpFeed
from fr_exporter.feeds.feed import Feed
from fr_exporter.feeds.settings import Settings
from fr_exporter.feeds.stats.feed import LiveFeed
from fr_exporter.model.snapshot import Snapshot
from fr_exporter.monitor.snapshots import snapshot_of
from fr_exporter.monitor.speed import SpeedLog
from fr_exporter.monitor.sync_log import SyncLog
from fr_exporter.monitor.verdict_log import VerdictLog, log_verdict
from fr_exporter.monitor.worlds import FeedResult, FeedTracker, PauseSource

log = logging.getLogger(__name__)

STALE_SECONDS = 30.0  # without a poll that worked, before a feed's worlds have no data
_TICK_SECONDS = 1.0


class Monitor:
    def __init__(
        self,
        settings: Settings,
        feeds: Sequence[Feed] = (),
        stale_after: float = STALE_SECONDS,
        policy: Policy | None = None,
    ) -> None:
        """`feeds` are followed beside those that the settings ask for."""
        self._settings, self._stale_after = settings, stale_after
        self._policy = policy or Policy(settings.stall_after)
        self.known_pauses: PauseSource = lambda owner: {}
        self._pool = Pool(settings.limits)
        self._feeds = [*self._make_feeds(), *feeds]
        self._judged: dict[str, FeedResult] = {}
        self._polled = dict.fromkeys((feed.name for feed in self._feeds), time.monotonic())
        self._threads = [threading.Thread(target=self._follow, args=(feed,), daemon=True) for feed in self._feeds]
        self._threads.append(threading.Thread(target=self._keep_time, daemon=True))
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        # None of them may block.
        self.listeners: list[Callable[[Snapshot], None]] = [VerdictLog().note, SpeedLog().note, SyncLog().note]
        self.snapshot = Snapshot(training_job=settings.training_job, pod=settings.pod, node=settings.node)

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    @property
    def ready(self) -> bool:
        """Whether every input has been read once."""
        return len(self._judged) == len(self._feeds)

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
            log_verdict("last verdict", job)

    def _make_feeds(self) -> list[Feed]:
        settings, pool = self._settings, self._pool
        live = LiveFeed(settings, pool, settings.stats_dir) if settings.stats_dir else None
        polled = ControlFeed(settings, pool) if settings.workers else None
        dumps = DumpFeed(settings, pool, lambda: live.dump_paths if live else ()) if settings.roots else None
        return [feed for feed in (live, polled, dumps) if feed]

    def _follow(self, feed: Feed) -> None:
        tracker, failure = FeedTracker(self._policy, self.known_pauses), None
        while not self._stopping.is_set():
            try:
                last = self._judged.get(feed.name)
                view = feed.poll(last.jobs if last else ())
                judged = None if view is None else tracker.judge(view)
                self._polled[feed.name], failure = time.monotonic(), None
                if judged:
                    self._publish({feed.name: judged})
            except Exception as error:  # a fault of ours on one input must not end the watch
                if repr(error) != failure and not self._stopping.is_set():
                    log.exception("cannot update", extra={"fields": {"feed": feed.name}})
                failure = repr(error)
            feed.wait()

    def _keep_time(self) -> None:
        """Publishes at intervals, so that the verdicts of a feed that fails or hangs go stale."""
        while not self._stopping.wait(min(_TICK_SECONDS, self._stale_after)):
            self._pool.release_idle()
            if not 0 <= time.time() - self.snapshot.taken_at < min(_TICK_SECONDS, self._stale_after) / 2:
                self._publish({})

    def _publish(self, news: dict[str, FeedResult]) -> None:
        with self._lock:
            judged, now, clock = self._judged | news, time.time(), time.monotonic()
            ages = {name: clock - polled for name, polled in self._polled.items()}
            feeds = [
                judged[name].gone_stale(f"the exporter's {name} feed fails or hangs")
                if age > self._stale_after
                else judged[name]
                for name, age in ages.items()
                if name in judged
            ]
            polled_at = {name: now - age for name, age in ages.items()}
            snapshot = snapshot_of(feeds, self._settings, now)
            stuck = stuck_syncs(snapshot.syncs, self._policy, now)
            snapshot = replace(snapshot, polled_at=polled_at, stuck_syncs=stuck)
            for listener in self.listeners:  # first, so that a verdict that is served is already in the log
                try:
                    listener(snapshot)
                except Exception:
                    log.exception("cannot pass on a verdict")
            self.snapshot = snapshot
            self._judged = judged
