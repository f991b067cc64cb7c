"""A line in the log when a weight sync is stuck, when it no longer is, and when one fails."""

import logging
import time

from fr_exporter.model.snapshot import Snapshot
from fr_exporter.report import weight_sync as words

log = logging.getLogger(__name__)


class SyncLog:
    def __init__(self) -> None:
        self._stuck: set[tuple[str, str]] = set()
        self._started_at = time.time()  # earlier failures are no news
        self._failed_at: dict[str, float] = {}

    def note(self, snapshot: Snapshot) -> None:
        stuck = {(own.job, own.namespace): own.running for own in snapshot.stuck_syncs if own.running}
        for owner in self._stuck - stuck.keys():
            _log(logging.INFO, "the stuck weight sync has ended, or is out of sight", *owner)
        for owner in stuck.keys() - self._stuck:
            _log(logging.WARNING, words.stuck(stuck[owner], snapshot.taken_at), *owner)
        self._stuck = set(stuck)
        before, self._failed_at = self._failed_at, {}
        for job, records in snapshot.records.items():
            if syncs := records.weight_syncs:
                self._failed_at[job] = syncs.failures.last_at
                if syncs.failures.last_at > max(before.get(job, 0.0), self._started_at):
                    _log(logging.WARNING, words.failed(syncs.failed_actors), job)


def _log(level: int, summary: str, job: str, namespace: str = "") -> None:
    fields = {"namespace": namespace} if namespace else {}
    log.log(level, "weight sync", extra={"fields": fields | {"training_job": job, "summary": summary}})
