"""Publishes to this process's stats file, and counts what cannot be published."""

import contextlib
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable

from fr_exporter import __version__
from fr_exporter.files import replace_whole
from fr_exporter.stats.layout import RUN_VARIABLE, SAMPLE_SUFFIX, stats_directory
from fr_exporter.stats.writer import StatsWriter

_RETRY_SECONDS = 5.0
_RANKS_SPARE_BYTES = 48 << 10  # for its stack and its end, which are first written when something has gone wrong
_SAMPLES_SHARE = 1 / 16  # of the tmpfs's free space

encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class Channel:
    """Opens the file on first use. Sections hold totals, so the next update makes up for one that failed."""

    def __init__(self) -> None:
        self._writer: StatsWriter | None = None
        self._lock = threading.RLock()
        self._retry_at = 0.0
        self._warned: set[str] = set()
        self._drops: dict[str, int] = {}
        self.after_renewal: Callable[[], None] = lambda: None  # for what lay beside a file that had to be made again

    @property
    def path(self) -> str | None:
        return self._writer.path if self._writer else None

    def publish(self, section: str, value: object) -> None:
        """Writes bytes as they are and anything else as JSON. Raises where it cannot: call it under `guard`."""
        writer = self._writer or self._open()
        renewals = writer.renewals
        writer.write(section, value if isinstance(value, bytes) else encode(value).encode())
        if section == "rank":
            writer.keep_spare(_RANKS_SPARE_BYTES)
        if writer.renewals != renewals:
            self.warn("renewal", f"{writer.path} was removed, and has been written again")
            self.after_renewal()

    def publish_sample(self, sample: bytes) -> None:
        """Writes a sample beside the stats file. Raises OSError, also if it would take much of the room that is
        left."""
        path = (self._writer or self._open()).path
        room = os.statvfs(os.path.dirname(path))
        if room.f_blocks and len(sample) > room.f_bavail * room.f_frsize * _SAMPLES_SHARE:
            raise OSError(f"{os.path.dirname(path)} has too little space to spare for {len(sample) >> 10} KB")
        replace_whole(path + SAMPLE_SUFFIX, sample)

    def guard(self, what: str) -> "_Guard":
        """Turns a failure of ours into one warning and a counted drop."""
        return _Guard(self, what)

    def drop(self, what: str, cause: object) -> None:
        """Counts a failure of ours as a drop. An error that is the job's own is raised again."""
        if isinstance(cause, Exception) and _from_a_signal_handler(cause):
            raise cause
        with contextlib.suppress(Exception):
            self.warn(what, f"{what} dropped: {cause}")
        with contextlib.suppress(Exception), self._lock:
            self._drops[what] = self._drops.get(what, 0) + 1
            self.publish("drops", self._drops)

    def warn(self, topic: str, message: str, *, harmless: bool = True) -> None:
        """Warns once for each topic, straight to stderr. `warnings` can be set to raise, and `logging` takes locks."""
        if topic not in self._warned:
            self._warned.add(topic)
            line = f"fr-exporter: {message}" + " (said once; the job is not affected)" * harmless + "\n"
            with contextlib.suppress(OSError):
                # Once stderr has been closed, 2 goes to the next file opened. Python makes those not inheritable.
                if sys.__stderr__ is not None and os.get_inheritable(2):
                    os.write(2, line.encode(errors="replace"))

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
                lost = _sweep()
                self._writer = self._begin_file()
                if lost:
                    self.drop("ended_files", f"no exporter collected the totals of {lost} ended processes in time")
            return self._writer

    def _begin_file(self) -> StatsWriter:
        writer = StatsWriter(stats_directory(), re.sub(r"[^\w-]", "", os.environ.get(RUN_VARIABLE, ""))[:32])
        try:
            writer.write("process", encode(_describe_process()).encode())
            writer.write("drops", encode(self._drops).encode())
        except OSError:
            writer.close()
            os.unlink(writer.path)
            raise
        return writer


class _Guard:
    """It takes a third of the time of a generator's, and a heartbeat has six."""

    def __init__(self, channel: Channel, what: str) -> None:
        self._channel, self._what = channel, what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if failed := isinstance(error, Exception):
            self._channel.drop(self._what, error)
        return failed


def _from_a_signal_handler(error: Exception) -> bool:
    """Whether a signal handler of the job's raised the error, as one may in order to stop the job or end a wait. A
    handler is recognised by its argument, which is the frame that it interrupted."""
    place = error.__traceback__
    while place and place.tb_next:
        for value in list(place.tb_next.tb_frame.f_locals.values()):
            if any(argument is place.tb_frame for argument in (value if type(value) is tuple else (value,))):
                return True
        place = place.tb_next
    return False


def _sweep() -> int:
    from fr_exporter.stats.leftovers import sweep  # every Python process loads this module, and few open a file

    return sweep(stats_directory())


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
