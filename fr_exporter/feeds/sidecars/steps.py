"""Fetches one world's steps from its sidecars, by a cursor, so that a slow poll loses nothing."""

import logging
from collections.abc import Sequence

import msgspec

from fr_exporter.model.steps import StepReport, merge_reports
from fr_exporter.model.text import clean
from fr_exporter.view.steps import Cursor, decode_steps, source_id

log = logging.getLogger(__name__)

_SHORTEST_PERIOD = 2.0  # as often as probes publish
_SECONDS_A_POD = 0.003
_PATIENCE_SECONDS = 12.0  # for a sidecar that misses a round; probes keep their steps for well over twice that


class StepFetcher:
    def __init__(self, world_id: int) -> None:
        self._world_id = world_id
        self._source, self._last = "", 0
        self._ranks = 0  # that the last report was of
        self._taken_at = 0.0
        self._due = True
        self._failed = False

    @property
    def query(self) -> str:
        """To add to each sidecar's."""
        return str(Cursor(self._world_id, source_id(self._source), self._last)) if self._due else ""

    def restart(self) -> None:
        self._source, self._last, self._ranks = "", 0, 0

    def take(self, answers: Sequence[msgspec.Raw], now: float) -> tuple[StepReport, ...]:
        """From each sidecar's latest answer, the steps that are new. It never raises."""
        report = self._merged(answers) if self._due else None
        waited = now - self._taken_at
        is_new = report is not None and (report.source != self._source or report.last > self._last)
        if report and is_new and (report.ranks >= self._ranks or not 0 <= waited < _PATIENCE_SECONDS):
            self._source, self._last, self._ranks = report.source, report.last, report.ranks
            self._taken_at, self._due = now, False
            return (report,)
        self._due = not 0 <= waited < max(_SHORTEST_PERIOD, _SECONDS_A_POD * len(answers)) - 1
        return ()

    def _merged(self, answers: Sequence[msgspec.Raw]) -> StepReport | None:
        reports = []
        for answer in filter(None, answers):
            try:
                reports.append(decode_steps(answer))
            except ValueError as error:
                self._complain(error)
        try:
            return merge_reports(reports, self._source, self._last)
        except Exception as error:
            self._complain(error)
            return None

    def _complain(self, error: Exception) -> None:
        if not self._failed:
            log.warning("cannot read a sidecar's steps", extra={"fields": {"detail": clean(str(error), 300)}})
        self._failed = True
