"""Logs a line whenever a world's verdict changes."""

import logging

from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.verdict import State
from fr_exporter.report.rank_ranges import fold
from fr_exporter.report.summary import summary

log = logging.getLogger(__name__)


class VerdictLog:
    def __init__(self) -> None:
        self._logged: dict[object, object] = {}

    def note(self, snapshot: Snapshot) -> None:
        before, self._logged = self._logged, {}
        for job in snapshot.jobs:
            verdict = job.verdict
            # A stack can arrive after the counters that name a rank, and the log must have its line too.
            culprits = [(c.rank, c.cause, bool(c.stack), bool(c.worker_stack)) for c in verdict.culprits]
            self._logged[job.key] = (verdict.state, culprits, verdict.suspects, verdict.standstill is None)
            if self._logged[job.key] != before.get(job.key):
                log_verdict("verdict", job)


def log_verdict(message: str, job: WorldStatus) -> None:
    verdict = job.verdict
    fields = {
        **({"namespace": job.namespace} if job.namespace else {}),
        "training_job": job.name,
        "world": job.label,
        "state": verdict.state.value,
        "culprits": [{"rank": culprit.rank, "cause": culprit.cause.value} for culprit in verdict.culprits],
        "suspects": fold(verdict.suspects, 1000),
        "waiting": len(verdict.waiting),
        "summary": summary(job),
    }
    level = logging.WARNING if verdict.state in (State.DESYNC, State.STALLED) or verdict.standstill else logging.INFO
    log.log(level, message, extra={"fields": fields})
