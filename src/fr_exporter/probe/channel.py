"""This process's one stats file, and what happens when something cannot be published."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator

from fr_exporter import __version__
from fr_exporter.stats.layout import stats_directory
from fr_exporter.stats.writer import StatsWriter

_RETRY_SECONDS = 5.0

encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class Channel:
    """Opens the file on first use. Sections hold totals, so the next update makes up for one that failed."""

    def __init__(self) -> None:
        self._writer: StatsWriter | None = None
        self._lock = threading.RLock()
        self._retry_at = 0.0
        self._warned: set[str] = set()
        self._drops: dict[str, int] = {}

    @property
    def path(self) -> str | None:
        return self._writer.path if self._writer else None

    def publish(self, section: str, value: object) -> None:
        """Writes bytes as they are and anything else as JSON. Raises where it cannot: call it under `guard`."""
        (self._writer or self._open()).write(section, value if isinstance(value, bytes) else encode(value).encode())

    @contextlib.contextmanager
    def guard(self, what: str) -> Iterator[None]:
        """Turns a failure of ours into one warning and a counted drop."""
        try:
            yield
        except Exception as error:
            self.drop(what, error)

    def drop(self, what: str, cause: object) -> None:
        with contextlib.suppress(Exception):
            self.warn(what, f"{what} dropped: {cause}")
        with contextlib.suppress(Exception), self._lock:
            self._drops[what] = self._drops.get(what, 0) + 1
            self.publish("drops", self._drops)

    def warn(self, topic: str, message: str) -> None:
        """Once per topic, straight to the descriptor: `warnings` can be set to raise, and `logging` takes locks."""
        if topic not in self._warned:
            self._warned.add(topic)
            with contextlib.suppress(OSError):
                os.write(2, f"fr-exporter: {message} (said once; the job is not affected)\n".encode(errors="replace"))

    def forget(self) -> None:
        """Starts afresh. A forked child must neither write its parent's file nor keep it open."""
        if self._writer:
            with contextlib.suppress(OSError):
                self._writer.close()
        Channel.__init__(self)

    def _open(self) -> StatsWriter:
        with self._lock:
            if self._writer is None:
                if time.monotonic() < self._retry_at:
                    raise OSError(f"cannot write in {stats_directory()}")
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                writer = StatsWriter(stats_directory())
                writer.write("process", encode(_describe_process()).encode())
                writer.write("drops", encode(self._drops).encode())
                self._writer = writer
            return self._writer


def _describe_process() -> dict[str, object]:
    return {
        "job": os.environ.get("FR_EXPORTER_TRAINING_JOB", "")[:128],
        "host": os.uname().nodename,
        "pid": os.getpid(),
        "parent": os.getppid(),
        "started": time.time(),
        "writer": f"python/{__version__}",
    }


channel = Channel()
os.register_at_fork(after_in_child=channel.forget)
