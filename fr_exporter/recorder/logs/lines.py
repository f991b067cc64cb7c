"""Picks the few lines of a log that may tell of a failure, at the speed of a search for fixed texts."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from ahocorasick_rs import BytesAhoCorasick, MatchKind

from fr_exporter.recorder.logs.fields import any_time_of, by_rank, days_apart, time_of
from fr_exporter.recorder.logs.patterns import PATTERNS, matches, rows_with_signs
from fr_exporter.recorder.logs.saved import Numbered, from_json, unwrapped

_BLOCK = 1 << 18  # bytes
_AROUND = 12  # lines on each side of a sign, which may hold the rest of a wrapped line or of a traceback
_CLOSE = 2048  # bytes from a rare sign, within which common signs count too
_WITHOUT_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_FIGURES = [b"rror: %d" % digit for digit in range(10)]  # found in place of the sign that they begin with, and dropped
_COLOUR = re.compile(r"(?:\x1b|\\u001b|\^\[|#033)\[[0-9;?]*[A-Za-z]")
_HOOK_MARK = re.compile(r"\[rank[0-9]+\]: ")
_END_OF_A_VALUE = re.compile(rb'(?s).*(?:\r|[^\\]"(?=[,}\]]))')


class Record(NamedTuple):
    number: int  # of its first line in the file
    text: str  # a JSON record can have several lines
    near: float | None  # the time on it, or on a line shortly before it


def _search(*, common: bool) -> BytesAhoCorasick:
    """For up to 64 texts the library uses vector instructions, which are five times as fast."""
    signs = {sign.encode() for pattern in PATTERNS if pattern.common == common for sign in pattern.signs}
    return BytesAhoCorasick([*_FIGURES * common, *sorted(signs)], MatchKind.LeftmostFirst)


_RARE, _COMMON = _search(common=False), _search(common=True)


def read_records(pieces: Iterable[bytes]) -> Iterator[Record]:
    """In the file's order. The pieces are UTF-8, and may end anywhere."""
    first, goes_on = 1, False
    for block in _blocks(pieces):
        data = block.replace(b"\xc2\xa0", b" ") if b"\xc2" in block else block  # a web page's no-break spaces
        rare = [0] * goes_on + [start for _, start, _ in _RARE.find_matches_as_indexes(data)]
        common = [start for sign, start, _ in _COMMON.find_matches_as_indexes(data) if sign >= len(_FIGURES)]
        close = [(bisect_left(common, offset - _CLOSE), bisect_left(common, offset + _CLOSE)) for offset in rare]
        spans = [_span(data, offset, _AROUND) for offset in rare]
        spans += [_span(data, offset, 1) for start, end in _merged(close) for offset in common[start:end]]
        spans += [_span(data, offset, 0) for offset in _first_and_last_error(data, common)]
        number, counted = first, 0
        lines: list[Numbered] = []
        for start, end in _merged(sorted(spans)):
            number, counted = number + _count_lines(data, counted, start), start
            text = _COLOUR.sub("", data[start:end].decode("utf-8-sig", "replace"))
            lines += (part for line in enumerate(text.split("\n"), number) for part in from_json(*line))
        yield from _with_signs(unwrapped(lines))
        first, goes_on = (
            number + _count_lines(data, counted, len(data)),
            len(rare) > goes_on and rare[-1] > len(data) - _CLOSE,
        )


def _blocks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Whole lines. A line longer than a block is a progress bar or a JSON document, and is cut between its parts."""
    held = b""
    for piece in pieces:
        if len(held) >= _BLOCK:
            end = held.rfind(b"\n") + 1 or (value.end() if (value := _END_OF_A_VALUE.match(held)) else len(held) - 4096)
            yield held[:end]
            held = held[end:]
        held += piece
    yield held


def _count_lines(data: bytes, start: int, end: int) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8)[start:end] == ord("\n")))


def _span(data: bytes, offset: int, around: int) -> tuple[int, int]:
    """Of the line at `offset`, with so many lines on each side."""
    start, end = offset + 1, offset - 1
    for _ in range(around + 1):
        start = data.rfind(b"\n", 0, max(start - 1, 0)) + 1
        end = found if (found := data.find(b"\n", end + 1)) >= 0 else len(data)
    return start, end


def _merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in spans:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _first_and_last_error(data: bytes, offsets: list[int]) -> Iterator[int]:
    """Far from any known failure, only these two errors of a block can come to be quoted."""
    harmless: set[bytes] = set()  # such a text may stand on every line, and is tried only once
    for ordered in offsets, reversed(offsets):
        for offset in ordered:
            if (key := data[max(offset - 4, 0) : offset + 10].translate(_WITHOUT_DIGITS)) not in harmless:
                line = _COLOUR.sub("", data[slice(*_span(data, offset, 0))].decode(errors="replace"))
                if any(any(matches(text)) for _, own in from_json(0, line) for _, text in by_rank(own)):
                    yield offset
                    break
                harmless.add(key)
        else:
            return


def _with_signs(lines: list[Numbered]) -> Iterator[Record]:
    times = [any_time_of(text) for _, text in lines]
    # A collector that takes in old lines stamps them with its own time, which then says nothing of the job's.
    if any(days_apart(time, time_of(text)) for time, (_, text) in zip(times, lines, strict=True) if time):
        times = [time_of(text) for _, text in lines]
    near, stamped = None, 0
    for time, (number, text) in zip(times, lines, strict=True):
        if time is not None:
            near, stamped = time, number
        if _HOOK_MARK.search(text) or rows_with_signs(text):
            yield Record(number, text, near if number - stamped <= 4 * _AROUND else None)
