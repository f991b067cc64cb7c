"""Writes one process's stats file."""

import contextlib
import fcntl
import os
import threading
from typing import NamedTuple

from fr_exporter.files import open_descriptor
from fr_exporter.stats import layout

_LEAST_CAPACITY = 128


class _Section(NamedTuple):
    row: int
    offset: int
    capacity: int
    update: int
    payload: bytes  # kept in case the file has to be made again


class StatsWriter:
    """Owns one file. Each update goes to the slot that does not hold the last one, so a kill loses at most itself.

    A section gets its place when it is first written, and moves to the end of the file when it outgrows it.
    """

    def __init__(self, directory: str, prefix: str = "") -> None:
        name = f"{prefix}{os.getpid()}-{os.urandom(8).hex()}{layout.SUFFIX}"
        self.path = os.path.join(os.path.abspath(directory), name)
        self.renewals = 0  # times that the file was found gone, and made again
        self._lock = threading.RLock()  # re-entrant: a signal handler may record while its thread does
        self._sections: dict[str, _Section] = {}
        self._end, self._spare = layout.TABLE_END, 0
        self._moving = False
        self._fd, self._identity = self._create()

    def write(self, section: str, payload: bytes) -> None:
        """Writes a section. Raises ValueError past the format's limits, or OSError, and the last update then stands."""
        if len(payload) > layout.MAX_CAPACITY:
            raise ValueError(
                f"{len(payload)} bytes do not fit the {layout.MAX_CAPACITY} of the stats section {section!r}"
            )
        with self._lock:
            if not self._is_ours(self._fd):
                raise OSError(f"{self.path} has been closed")
            if not self._is_ours(self.path):
                self._renew()
            old = self._sections.get(section)
            if old and len(payload) <= old.capacity:
                new = _Section(old.row, old.offset, old.capacity, old.update + 1, payload)
                _write_slot(self._fd, new)
                self._sections[section] = new
            elif self._moving:
                raise OSError("a signal handler interrupted the making of another section")
            else:
                try:
                    self._moving = True
                    self._move(section, old, payload)
                finally:
                    self._moving = False

    def keep_spare(self, size: int) -> None:
        """Holds that much room ahead where it can, so that sections can still appear and grow on a full tmpfs."""
        self._spare = size
        with contextlib.suppress(OSError):
            if self._is_ours(self._fd):
                os.posix_fallocate(self._fd, 0, self._end + size)

    def close(self) -> None:
        """Closes the file without taking the lock, since a forked child may have a copy that another thread held."""
        if self._is_ours(self._fd):
            fd, self._fd = self._fd, -1
            os.close(fd)

    def _move(self, name: str, old: _Section | None, payload: bytes) -> None:
        """Moves a section to the end. The table changes last, so a reader finds either the old place or the new one
        filled."""
        row, update = (old.row, old.update) if old else (len(self._sections), 0)
        if row >= layout.MAX_SECTIONS or len(name.encode()) > layout.MAX_NAME:
            raise ValueError(f"the stats file has no row for a section {name!r}")
        capacity = min(len(payload) * 3 // 2 + _LEAST_CAPACITY, layout.MAX_CAPACITY)
        new, end = _Section(row, self._end, capacity, update + 1, payload), layout.slot_offset(self._end, capacity, 2)
        os.posix_fallocate(self._fd, 0, end)  # a tmpfs that fills up later cannot fail an update of this size
        self._end = end
        _write_slot(self._fd, new)
        _write_row(self._fd, name, new)
        _write_header(self._fd, len(self._sections) + (old is None))
        self._sections[name] = new
        self.keep_spare(self._spare)

    def _create(self) -> tuple[int, os.stat_result]:
        layout.make_stats_directory(os.path.dirname(self.path))
        draft = self.path + ".tmp"
        fd = open_descriptor(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        try:
            os.fchmod(fd, 0o644)  # whatever the umask: the exporter may be another user
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.posix_fallocate(fd, 0, self._end)
            for name, section in self._sections.items():
                _write_slot(fd, section)
                _write_row(fd, name, section)
            _write_header(fd, len(self._sections))
            os.rename(draft, self.path)
            return fd, os.fstat(fd)
        except OSError:
            os.close(fd)
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise

    def _renew(self) -> None:
        """Recreates the file under the same name, by which the exporter knows that it has counted these totals."""
        old = self._fd
        self._fd, self._identity = self._create()
        os.close(old)
        self.renewals += 1
        self.keep_spare(self._spare)

    def _is_ours(self, file: int | str) -> bool:
        """Whether the descriptor is still our file. A program may close all descriptors, and reuse the number."""
        try:
            return os.path.samestat(os.stat(file), self._identity)
        except OSError:
            return False


def _write_slot(fd: int, section: _Section) -> None:
    at = layout.slot_offset(section.offset, section.capacity, section.update % 2)
    os.pwrite(fd, layout.pack_slot(section.update, section.payload), at)


def _write_row(fd: int, name: str, section: _Section) -> None:
    row = layout.SECTION.pack(name.encode(), section.offset, section.capacity)
    os.pwrite(fd, row, layout.HEADER.size + section.row * layout.SECTION.size)


def _write_header(fd: int, sections: int) -> None:
    os.pwrite(fd, layout.HEADER.pack(layout.MAGIC, layout.VERSION, sections), 0)
