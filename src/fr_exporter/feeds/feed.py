"""What each kind of input hands to the monitor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from fr_exporter.model.records import Records
from fr_exporter.model.snapshot import Job, Unreadable, Watched


@dataclass(frozen=True)
class View:
    jobs: tuple[Job, ...] = ()
    records: Mapping[str, Records] = field(default_factory=dict)
    unreadable: tuple[Unreadable, ...] = ()
    watched: tuple[Watched, ...] = ()
    files_read: int = 0
    files_refused: Mapping[str, int] = field(default_factory=dict)
    written: Mapping[Job, Mapping[str, float]] = field(default_factory=dict)  # a job of dumps: its files' times


class Feed(Protocol):
    """Each runs on a thread of its own, so that a file server that hangs cannot hold up a live verdict."""

    def poll(self) -> View | None:
        """None where nothing has changed."""

    def wait(self) -> None:
        """Returns when it is time to poll again, within a second or so."""

    def close(self) -> None: ...
