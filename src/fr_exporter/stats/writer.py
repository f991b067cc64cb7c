"""Writes one process's stats file."""

import contextlib
import fcntl
import os
import threading
from collections.abc import Mapping

from fr_exporter.stats import layout


class StatsWriter:
    """Owns one file. Each update goes to the slot that does not hold the last one, so a kill loses at most itself."""

    def __init__(self, directory: str, capacities: Mapping[str, int] = layout.CAPACITIES) -> None:
        self._lock = threading.RLock()  # re-entrant: a signal handler may record while its thread does
        self._updates = dict.fromkeys(capacities, 0)
        self._sections: dict[str, tuple[int, int]] = {}
        head = layout.HEADER.pack(layout.MAGIC, layout.VERSION, len(capacities))
        size = layout.HEADER.size + layout.SECTION.size * len(capacities)
        for name, capacity in capacities.items():
            self._sections[name] = (size, capacity)
            head += layout.SECTION.pack(name.encode(), size, capacity)
            size = layout.slot_offset(size, capacity, 2)

        os.makedirs(directory, exist_ok=True)
        self.path = os.path.join(os.path.abspath(directory), f"{os.getpid()}-{os.urandom(8).hex()}{layout.SUFFIX}")
        draft = self.path + ".tmp"
        self._fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o644)
        try:
            os.fchmod(self._fd, 0o644)  # whatever the umask: the exporter may be another user
            os.posix_fallocate(self._fd, 0, size)  # a tmpfs that fills up later cannot fail an update
            os.pwrite(self._fd, head, 0)
            fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._identity = os.fstat(self._fd)
            os.rename(draft, self.path)
        except OSError:
            os.close(self._fd)
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise

    def write(self, section: str, payload: bytes) -> None:
        offset, capacity = self._sections[section]
        if len(payload) > capacity:
            raise ValueError(f"{len(payload)} bytes do not fit the {capacity} of the stats section {section!r}")
        with self._lock:
            if not self._owns_descriptor():
                raise OSError(f"{self.path} has been closed")
            update = self._updates[section] + 1
            os.pwrite(self._fd, layout.pack_slot(update, payload), layout.slot_offset(offset, capacity, update % 2))
            self._updates[section] = update

    def close(self) -> None:
        """Takes no lock, because a forked child calls it on a copy whose lock another thread may have held."""
        if self._owns_descriptor():
            fd, self._fd = self._fd, -1
            os.close(fd)

    def _owns_descriptor(self) -> bool:
        """A program can close descriptors wholesale. The number may then be its checkpoint's, and is not touched."""
        try:
            return os.path.samestat(os.fstat(self._fd), self._identity)
        except OSError:
            return False
