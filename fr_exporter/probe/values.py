"""Checks what a caller hands to a `record_*` call."""

import operator
import zlib
from typing import Any

MAX_SECONDS = 1e9
_MAX_NAME_BYTES = 96


def checked_seconds(value: Any) -> float:
    seconds = float(value)
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError(f"{seconds} is not a duration in seconds")
    return seconds


def checked_count(value: Any) -> int:
    count = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    if not 0 <= count < 2**53:
        raise ValueError(f"{count} is not a count")
    return count


def short_name(value: object) -> str:
    """A printable name that is short enough for a full table to fit its section. Different names stay different."""
    text = str(value) or "unnamed"
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    raw = text.encode()
    if len(raw) > _MAX_NAME_BYTES:
        return f"{raw[: _MAX_NAME_BYTES - 9].decode(errors='ignore')}~{zlib.crc32(raw):08x}"
    return text
