"""Reads the fields that many kinds of line share: the rank's mark, the time and the group's tag."""

import re
from collections.abc import Iterator

from fr_exporter.model.text import clean
from fr_exporter.recorder.groups import DEFAULT
from fr_exporter.recorder.logs.events import Tag

DAY = 86_400.0
RANK_MARK = re.compile(r"\[rank([0-9]{1,6})\]:")
STAMP = re.compile(r"[EWIF]([01]?[0-9])([0-3][0-9]) ([0-9]{2}):([0-9]{2}):([0-9]{2})\.[0-9]+ ([0-9]+ )?")
_ISO_STAMP = re.compile(r"20[0-9]{2}[-/]([01][0-9])[-/]([0-3][0-9])[T _]([0-9]{2}):([0-9]{2}):([0-9]{2})")
_DAYS_BEFORE = (0, 31, 60, 91, 121, 152, 182, 213, 244, 274, 305, 335)  # each month, in a leap year
_TAG = re.compile(
    r"\[(?:PG (?:ID [0-9]+ )?(?:PG )?(?P<stated>GUID )?(?P<name>\w+) ?(?:\((?P<about>[^\]]*?)\))? )?"
    r"Rank (?P<own>[0-9]{1,6})\]"
)


def by_rank(text: str) -> Iterator[tuple[int | None, str]]:
    """The parts of a record, each with the rank that is marked on it. Ranks that share a file write into each other's
    lines, and a carriage return parts a line from the progress bar that it follows."""
    for line in re.split("[\r\n]", text):
        first, *rest = RANK_MARK.split(line)
        parts = ((None, first), *zip(map(int, rest[::2]), rest[1::2], strict=True))
        yield from ((rank, part) for rank, part in parts if part)


def time_of(text: str) -> float | None:
    """Of one of PyTorch's lines, in whole seconds into the year: the fraction comes from another clock."""
    return _seconds(STAMP.search(text))


def any_time_of(text: str) -> float | None:
    """Also of a logger's or a log collector's line, whose time zone may be another."""
    return _seconds(_ISO_STAMP.search(text, 0, 400) or STAMP.search(text, 0, 400))


def days_apart(one: float | None, other: float | None) -> bool:
    """Further than time zones and the longest timeouts can explain."""
    return one is not None and other is not None and abs(one - other) > DAY


def tag_of(text: str) -> Tag | None:
    found = _TAG.search(text)
    if not found:
        return None
    about = "" if found["about"] in (None, "undefined") else clean(found["about"], 64)
    name = DEFAULT if about == "default_pg" else clean(found["name"] or "", 64)
    return Tag(name, about, int(found["own"]), bool(found["stated"]) or name == DEFAULT)


def _seconds(stamp: re.Match[str] | None) -> float | None:
    if stamp is None:
        return None
    month, day, hour, minute, second = map(int, stamp.groups()[:5])
    if not (1 <= month <= 12 and 1 <= day <= 31 and hour < 24 and minute < 60 and second <= 60):
        return None
    return (_DAYS_BEFORE[month - 1] + day - 1) * DAY + hour * 3600 + minute * 60 + second
