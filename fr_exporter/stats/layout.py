"""Defines the bytes of a stats file, as docs/stats-format.md describes them."""

import os
import re
import struct
import zlib

MAGIC = b"FRSTATS\0"
VERSION = 1
SUFFIX = ".frstats"
SAMPLE_SUFFIX = ".trace"  # after the stats file's name: the rank's latest recorder sample
TERMINATED_SUFFIX = ".term"  # likewise: empty, until the rank is sent SIGTERM
STATUS_SUFFIX = ".exit"  # likewise: one byte, the exit status, which is written after Python has ended
ARCHIVE = "archive-v1.json"  # beside the stats files: the totals of ended processes
RUN_VARIABLE = "FR_EXPORTER_RUN"  # how the names of one `run --serve`'s stats files begin, so that it can remove them
SNAPSHOT_KEY = "fr_exporter_snapshot"  # marks a sample or a snapshot, and holds its version
SNAPSHOT_VERSION = 1
EVIDENCE_FOLDER = "fr-exporter"  # below a dump directory, where the probe keeps its snapshots
# The step timing's frames stand between a call and torch. Stacks leave them out, so that they show where a rank waits.
TIMING_FOLDER = "/fr_exporter/probe/timing/"
_PRIVATE_PREFIX = "/dev/shm/fr-exporter-"

HEADER = struct.Struct("<8sII")  # magic, version, number of sections
SECTION = struct.Struct("<24sII")  # name, offset of its two slots, payload capacity of each
SLOT = struct.Struct("<IIQ")  # CRC-32 of the rest of the slot's header and the payload, payload length, update number
_CHECKED = struct.Struct("<IQ")

MAX_SECTIONS = 64
MAX_NAME = 24
MAX_CAPACITY = 1 << 20
TABLE_END = HEADER.size + MAX_SECTIONS * SECTION.size


def pack_slot(update: int, payload: bytes) -> bytes:
    checked = _CHECKED.pack(len(payload), update) + payload
    return zlib.crc32(checked).to_bytes(4, "little") + checked


def slot_offset(section_offset: int, capacity: int, slot: int) -> int:
    return section_offset + slot * (SLOT.size + capacity)


def stats_directory() -> str:
    """The folder in which probes write and the exporter reads."""
    return os.environ.get("FR_EXPORTER_STATS_DIR") or default_stats_directory()


def default_stats_directory() -> str:
    """The default stats directory. Each user has one, since users of one host cannot share a folder."""
    return f"{_PRIVATE_PREFIX}{os.getuid()}"


def make_stats_directory(path: str) -> None:
    """Makes the folder if it is missing. A user's or a job's own is private, and any other may have a reader who is
    another user."""
    os.makedirs(path, 0o700 if path.startswith(_PRIVATE_PREFIX) else 0o777, exist_ok=True)


def dump_directories(text: str) -> list[str]:
    """The folders that a value of FR_EXPORTER_DUMP_DIR names. A job writes in the first, and the exporter reads all.

    Commas separate them, but sweeps put commas in names too, as in `runs/lr=1,bs=2`.
    """
    folders: list[str] = []
    for stretch in map(str.strip, re.split(r",\s*(?=/)", text)):
        parts = [part.strip() for part in stretch.split(",")]
        if os.path.isdir(stretch):
            parts = [stretch]
        elif not all(map(os.path.isdir, parts)):
            parts = [part.strip() for part in re.split(r",(?![^/,=]+=)", stretch)]
        folders += filter(None, parts)
    return folders
