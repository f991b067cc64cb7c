"""Writes a stalled rank's snapshot to the dump directory, where it outlives the pod and `analyze` reads it."""

import contextlib
import os
import pickle
import re
import time
from typing import Any

from fr_exporter.files import replace_whole
from fr_exporter.stats.layout import EVIDENCE_FOLDER, dump_directories

KEPT_WORLDS = 4  # of one job, for each rank
_FIRST_DELAY = 5.0
_LONGEST_DELAY = 60.0
_WRITES_APART = 600.0  # once the job has shown that it comes back from stalls of the longest delay
_RESUMED_AFTER = 5  # changes; an op that times out looks like progress too


class Evidence:
    def __init__(self, identity: dict[str, Any]) -> None:
        chosen = dump_directories(os.environ.get("FR_EXPORTER_DUMP_DIR", ""))
        root = chosen[0] if chosen else os.path.dirname(identity["dump_path"])
        job = re.sub(r"[^\w-]", "_", os.environ.get("FR_EXPORTER_TRAINING_JOB", ""))[:128] or "default"
        self._job_folder = os.path.join(os.path.abspath(root), EVIDENCE_FOLDER, job)
        self._name = f"rank_{identity['rank']}"
        self._path = ""
        self._delay = _FIRST_DELAY
        self._not_before = 0.0
        self._written: tuple[int, dict[str, Any], float] | None = None  # progress, context, idle
        self._touched = 0.0  # idle seconds

    @property
    def on_disk(self) -> bool:
        return self._written is not None

    def stalled(self, sample: dict[str, Any], context: dict[str, Any], idle: float) -> None:
        """Writes or touches the snapshot. Its file's time says how long the stall has lasted, as a dump's does."""
        written = self._written if self._written and self._written[0] == sample["progress"] else None
        if written is None and (idle < self._delay or time.monotonic() < self._not_before):
            return
        if written is None or (context != written[1] and idle >= 2 * written[2]):
            self._written, self._touched = (sample["progress"], context, idle), idle
            self._path = os.path.join(self._job_folder, sample["rank"]["world"], self._name)
            self._make_folder()
            replace_whole(self._path, pickle.dumps(sample | context | {"at": time.time(), "idle": idle}, 4))
        elif idle - self._touched >= min(2.0 + idle / 10, 15.0):
            self._touched = idle
            os.utime(self._path)

    def moving(self, progress: int) -> None:
        if self._written and progress - self._written[0] >= _RESUMED_AFTER:
            # Thousands of ranks must not write to a file server at every checkpoint.
            self._delay = min(max(self._delay, 2 * self._touched), _LONGEST_DELAY)
            if self._delay == _LONGEST_DELAY:
                self._not_before = time.monotonic() + _WRITES_APART
            self.resolve()

    def resolve(self) -> None:
        """Renames the snapshot once the job has resumed, so that it is no longer read as a dump."""
        if self._written:
            self._written = None
            with contextlib.suppress(FileNotFoundError):
                os.replace(self._path, self._path + ".resumed")

    def _make_folder(self) -> None:
        own = os.path.dirname(self._path)
        os.makedirs(own, exist_ok=True)
        files = []
        for world in os.listdir(self._job_folder):
            for name in (self._name, self._name + ".resumed"):
                with contextlib.suppress(OSError):
                    path = os.path.join(self._job_folder, world, name)
                    files.append((os.stat(path).st_mtime, path))
        for _, path in sorted(files)[: 1 - KEPT_WORLDS]:
            with contextlib.suppress(OSError):
                os.unlink(path)
                if os.path.dirname(path) != own:
                    os.rmdir(os.path.dirname(path))  # succeeds for the last rank to leave
