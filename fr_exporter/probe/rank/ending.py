"""Publishes the `end` section of one rank in one world."""

import threading
import time
from typing import Any

from fr_exporter.probe.channel import Channel
from fr_exporter.probe.rank.heartbeat import STACK_SECONDS
from fr_exporter.probe.rank.uncaught import failure_in_cleanup, main_thread_goes_on, reported_failure

_NO_WORLD = 0  # as an epoch: readers ignore the section
_LOOKS_TO_WITHDRAW = 2  # one look may catch an exception between two handlers


class EndPublisher:
    def __init__(self, epoch: int, channel: Channel) -> None:
        self.failed = False
        self._epoch, self._channel = epoch, channel
        self._lock = threading.RLock()
        self._foreseen = False  # the failure was published while its exception was still on its way out
        self._looks_without_it = 0

    def publish(self, at: float, failure: dict[str, Any]) -> None:
        """The first failure stands, with its time."""
        with self._channel.guard("probe"), self._lock:
            self._foreseen = False
            if not self.failed:
                self.failed = bool(failure)
                self._channel.publish("end", {"epoch": self._epoch, "at": at, "error": ""} | failure)

    def look_for_a_failure(self, idle: float) -> None:
        """Called at each heartbeat, since a failed rank can block for good before the probe's `atexit` handler runs."""
        if self._foreseen:
            self._withdraw_if_suppressed()
        elif self.failed:
            return
        elif failure := reported_failure():  # the program has replaced `sys.excepthook`
            self.publish(time.time(), failure)
        elif idle >= STACK_SECONDS and (failure := failure_in_cleanup()):
            with self._lock:
                if not self.failed:
                    self.publish(time.time() - idle, failure)
                    self._foreseen, self._looks_without_it = True, 0

    def _withdraw_if_suppressed(self) -> None:
        """A context manager can do that, which the bytecode does not show."""
        self._looks_without_it = self._looks_without_it + 1 if main_thread_goes_on() else 0
        with self._lock:
            if self._foreseen and self._looks_without_it >= _LOOKS_TO_WITHDRAW:
                self.failed = self._foreseen = False
                self._channel.publish("end", {"epoch": _NO_WORLD, "at": time.time(), "error": ""})
