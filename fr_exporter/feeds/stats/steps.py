"""Follows the `steps` section of one stats file. Whatever is wrong with it, the rest of the file stands."""

import logging

from fr_exporter.model.steps import StepReport
from fr_exporter.model.text import clean
from fr_exporter.recorder.live.steps import read_steps, report_of
from fr_exporter.stats.reader import Section, StatsFile

log = logging.getLogger(__name__)


class StepsReader:
    def __init__(self) -> None:
        self._section: Section | None = None
        self._epoch = 0
        self._report: StepReport | None = None
        self._refused = False

    def report(self, file: StatsFile, epoch: int, rank: int) -> StepReport | None:
        """The same object until the section changes."""
        section = file.sections.get("steps")
        if section and (section is not self._section or epoch != self._epoch):
            known = self._report if epoch == self._epoch else None
            self._section, self._epoch, self._report = section, epoch, None
            try:
                steps = read_steps(section.payload)
                self._report = report_of(steps, rank, known) if steps.epoch == epoch else None
            except ValueError as error:
                if not self._refused:
                    fields = {"path": clean(file.path, 512), "detail": clean(str(error), 300)}
                    log.warning("cannot read a rank's steps", extra={"fields": fields})
                self._refused = True
        return self._report
