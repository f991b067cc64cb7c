"""Reads stacks with py-spy, where it is installed and permitted. It never stops the process that it reads."""

import contextlib
import json
import shutil
import subprocess
import sysconfig
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import psutil

from fr_exporter.model.outside import OutsideStack
from fr_exporter.model.text import clean
from fr_exporter.model.trace import Frame
from fr_exporter.recorder.frames import read_frames

_TIMEOUT_SECONDS = 5.0
_SOONEST_SECONDS = 3.0  # between two readings for one rank
_REREAD_SECONDS = 15.0
_ATTEMPTS = 3  # a process that is not stopped can change under the reader

_reader = ThreadPoolExecutor(1, "py-spy")  # one at a time, since it shares the node's cores with the job


class Subject(NamedTuple):
    pid: int  # as the rank's own container numbers it
    of_worker: bool
    rank_pid: int | None  # as ours does; from the kernel, so a stats file cannot point us at a stranger
    thread: str  # the one that trains
    episode: object  # changes when the rank has moved on, so that an old stack is never shown as new


class PySpyReader:
    """Reads the stack of one rank or of its worker."""

    def __init__(self) -> None:
        self.stack: OutsideStack | None = None
        self._subject: Subject | None = None
        self._reading: Future[OutsideStack] | None = None
        self._asked_at = -_REREAD_SECONDS

    def follow(self, subject: Subject | None, clock: float) -> None:
        """Starts or collects a reading. Never blocks."""
        if subject != self._subject:
            if self._reading:
                self._reading.cancel()
            self._subject, self._reading = subject, None
            self.stack = OutsideStack(subject.pid, subject.of_worker) if subject else None
        if subject is None or self.stack is None:
            return
        if self._reading is None:
            if clock - self._asked_at >= (_REREAD_SECONDS if self.stack.frames else _SOONEST_SECONDS):
                self._asked_at, self._reading = clock, _reader.submit(read_stack, subject)
        elif self._reading.done():
            found, self._reading = self._reading.result(), None
            if found.frames or not self.stack.frames:
                self.stack = found


def read_stack(subject: Subject) -> OutsideStack:
    unread = OutsideStack(subject.pid, subject.of_worker)
    program = shutil.which("py-spy") or shutil.which("py-spy", path=sysconfig.get_path("scripts"))
    if program is None:
        return replace(unread, problem="py-spy is not installed beside the exporter")
    if (pid := _visible_pid(subject)) is None:
        return replace(unread, problem="the exporter cannot see that process")
    command = [program, "dump", "--nonblocking", "--json", "--pid", str(pid)]
    try:
        for _ in range(_ATTEMPTS):
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS)
            if done.returncode == 0:
                frames = _frames(json.loads(done.stdout), subject.thread)
                return replace(unread, frames=frames, problem="" if frames else "it runs no Python code")
            said = done.stderr.decode(errors="replace").strip()
            if "permission denied" in said.lower() or "not permitted" in said.lower():
                return replace(unread, problem="the exporter is not permitted to read that process")
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError) as error:
        said = str(error)
    return replace(unread, problem="py-spy failed: " + clean(said.partition("\n")[0]))


def _visible_pid(subject: Subject) -> int | None:
    if subject.rank_pid is None or not subject.of_worker:
        return subject.rank_pid
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(subject.rank_pid).children(recursive=True):
            with contextlib.suppress(OSError), open(f"/proc/{child.pid}/status", "rb") as status:
                numbers = next((line.split() for line in status if line.startswith(b"NSpid:")), None)
                if (int(numbers[-1]) if numbers else child.pid) == subject.pid:
                    return child.pid
    return None


def _frames(threads: list[dict[str, Any]], training: str) -> tuple[Frame, ...]:
    """The stack of the thread that holds the GIL, or else of the one that does the work."""

    def interest(thread: dict[str, Any]) -> tuple[bool, ...]:
        names = {frame["name"] for frame in thread["frames"]}
        return (
            bool(thread["owns_gil"]),
            "_worker_loop" in names,
            str(thread["thread_id"]) == training,
            "<module>" in names,
        )

    return read_frames(max(threads, key=interest)["frames"]) if threads else ()
