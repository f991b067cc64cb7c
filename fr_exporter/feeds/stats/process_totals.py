"""Reads the totals that one process has recorded in its stats file."""

from dataclasses import replace

from fr_exporter.model.records import Records, total
from fr_exporter.recorder.live.records import SECTIONS, Writer, decode
from fr_exporter.stats.reader import Section


class ProcessTotals:
    """One process's totals. A section that turns malformed keeps its last good value."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.records = Records()
        self.given_up = False  # its file was deleted to make room for the archive
        self.problems: dict[str, str] = {}
        self._sections: dict[str, Section] = {}
        self._decoded: dict[str, Records] = {}
        self._place: tuple[object, ...] = ()

    def follow(self, writer: Writer) -> None:
        self.writer = writer
        place = (writer.alive, writer.world, writer.rank)
        changed = place != self._place
        for name in SECTIONS:
            section = writer.file.sections.get(name)
            if section is not None and section is not self._sections.get(name):
                self._sections[name] = section
                try:
                    self._decoded[name] = decode(name, section.payload)
                except ValueError as error:
                    self.problems[name] = str(error)
                else:
                    self.problems.pop(name, None)
                    changed = True
        if changed:
            self._place = place
            self.records = _placed(total(list(self._decoded.values())), writer)

    def end(self) -> None:
        self.follow(replace(self.writer, alive=False))


def _placed(records: Records, writer: Writer) -> Records:
    """Gives a process's records its rank, and takes away what is only true of a live process."""
    place = (writer.world, writer.rank)
    caches = {
        (*place, source): cache if writer.alive else replace(cache, pool=None)
        for (_, _, source), cache in records.event_caches.items()
    }
    enabled = {place: records.event_cache_enabled[None, None]} if records.event_cache_enabled else {}
    if writer.alive:
        syncing = int(records.weight_syncs is not None)
        return replace(records, event_caches=caches, event_cache_enabled=enabled, syncing_processes=syncing)
    return replace(records, event_caches=caches, event_cache_enabled={}, running_syncs=())
