"""Reads a stats file with read(): a mapping of a truncated tmpfs file would kill the reader with SIGBUS."""

import contextlib
import fcntl
import json
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from fr_exporter.files import open_regular
from fr_exporter.stats import layout

_FLOCK = struct.Struct("hhqqi4x")  # Linux's struct flock: type, whence, start, length, pid
_ATTEMPTS = 4


class StatsError(Exception):
    """The file is not a stats file that this release can read."""


@dataclass(frozen=True)
class Section:
    update: int
    payload: bytes


@dataclass(frozen=True)
class StatsFile:
    path: str
    sections: Mapping[str, Section]  # only those that have been written
    locked: bool  # its writer holds the lock; never true of the reader's own process
    pid: int | None  # the writer's, where it is visible from here


def read_stats(path: str, previous: StatsFile | None = None) -> StatsFile:
    """Reads a stats file, or raises OSError or StatsError. A section that is unchanged since `previous` is the same
    object."""
    with open_regular(path) as file:
        fd = file.fileno()
        # The lock comes first: once it is seen gone, what is read after it is the writer's last word.
        locked, pid = _lock_holder(fd)
        sections = {}
        for name, offset, capacity in _table(fd):
            section = _read_section(fd, offset, capacity, previous.sections.get(name) if previous else None)
            if section:
                sections[name] = section
        if "end" in sections and not locked:
            sections["end"] = _with_exit_status(sections["end"], path + layout.STATUS_SUFFIX)
        return StatsFile(path, sections, locked, pid)


def _with_exit_status(end: Section, path: str) -> Section:
    """Adds the status that the writer could only put beside its file. Whoever decodes a malformed `end` reports it."""
    with contextlib.suppress(OSError, ValueError, RecursionError), open_regular(path) as file:
        status, facts = file.read(1), json.loads(end.payload)
        if status and isinstance(facts, dict) and facts.get("status") != status[0]:
            return Section(end.update, json.dumps(facts | {"status": status[0]}).encode())
    return end


def is_locked(path: str) -> bool:
    with open_regular(path) as file:
        return _lock_holder(file.fileno())[0]


def _lock_holder(fd: int) -> tuple[bool, int | None]:
    kind, _, _, _, pid = _FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)))
    locked = kind != fcntl.F_UNLCK
    return locked, pid if locked and pid > 0 else None


def _table(fd: int) -> list[tuple[str, int, int]]:
    head = os.pread(fd, layout.HEADER.size, 0)
    if len(head) < layout.HEADER.size or not head.startswith(layout.MAGIC):
        raise StatsError("not a stats file: the magic number is missing")
    _, version, count = layout.HEADER.unpack_from(head)
    if version != layout.VERSION:
        raise StatsError(f"format version {version}; this release reads version {layout.VERSION}")
    # After the count, since a writer adds a row before it raises that.
    rows = os.pread(fd, min(count, layout.MAX_SECTIONS) * layout.SECTION.size, layout.HEADER.size)
    if len(rows) != count * layout.SECTION.size:
        raise StatsError(f"the section table is cut short, or has over {layout.MAX_SECTIONS} sections")
    table = [(name.rstrip(b"\0").decode("ascii", "replace"), *rest) for name, *rest in layout.SECTION.iter_unpack(rows)]
    if any(capacity > layout.MAX_CAPACITY for _, _, capacity in table):
        raise StatsError(f"a section is larger than the limit of {layout.MAX_CAPACITY} bytes")
    return table


def _read_section(fd: int, offset: int, capacity: int, known: Section | None) -> Section | None:
    done = known.update if known else 0
    for _ in range(_ATTEMPTS):  # a fast writer can overwrite both slots between two reads
        slots = []
        for index in (0, 1):
            at = layout.slot_offset(offset, capacity, index)
            head = os.pread(fd, layout.SLOT.size, at)
            if len(head) < layout.SLOT.size:
                raise StatsError("truncated")
            _, length, update = layout.SLOT.unpack(head)
            slots.append((update, length, at))
        newer = sorted((slot for slot in slots if slot[0] > done), reverse=True)
        if not newer:
            return known
        for update, length, at in newer:
            raw = os.pread(fd, layout.SLOT.size + min(length, capacity), at)
            if raw == layout.pack_slot(update, raw[layout.SLOT.size :]):
                return Section(update, raw[layout.SLOT.size :])
    if known is None and len(newer) == len(slots):  # with one, the first update was cut short
        raise StatsError("both slots of a section fail their checksum")
    return known
