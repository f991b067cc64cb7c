"""Keeps the list of sidecars and their credentials up to date, on threads that cannot hold up a poll."""

import logging
import threading
from collections.abc import Sequence

from fr_exporter.feeds.sidecars.access import ClientAccess, read_access
from fr_exporter.feeds.sidecars.discovery import Discoverer, DiscoveryError, Target
from fr_exporter.model.text import clean

log = logging.getLogger(__name__)

_ACCESS_SECONDS = 30.0


class Targets:
    """The sidecars to poll. A source that fails keeps its last list, and a bad configuration its last good form."""

    def __init__(self, sources: Sequence[Discoverer], config_file: str | None) -> None:
        """Raises ValueError where the file is bad to begin with."""
        self.sources, self._config_file = sources, config_file
        self.access = read_access(config_file) if config_file else ClientAccess()
        self.problems: dict[str, str] = {}  # by source
        self._lists: dict[str, list[Target]] = {}
        self._stopping = threading.Event()

    def start(self) -> None:
        for source in self.sources:
            threading.Thread(target=self._follow, args=(source,), daemon=True).start()
        if self._config_file:
            threading.Thread(target=self._follow_access, args=(self._config_file,), daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    @property
    def complete(self) -> bool:
        """Whether every source has been asked once."""
        return all(source.name in self._lists for source in self.sources)

    def listed(self) -> list[Target]:
        return [target for source in self.sources for target in self._lists.get(source.name, ())]

    def _follow(self, source: Discoverer) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            pause = source.interval
            try:
                self._lists[source.name] = source.targets()
                self.problems.pop(source.name, None)
            except Exception as error:
                self.problems[source.name] = clean(
                    str(error) if isinstance(error, DiscoveryError) else repr(error), 300
                )
                self._lists.setdefault(source.name, [])

    def _follow_access(self, path: str) -> None:
        while not self._stopping.wait(_ACCESS_SECONDS):
            try:
                self.access = read_access(path)
            except ValueError as error:
                log.warning(
                    "sidecar configuration not reloaded", extra={"fields": {"path": path, "detail": str(error)}}
                )
