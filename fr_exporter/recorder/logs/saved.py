"""Undoes what saving or pasting does to a log's lines: JSON around them, and wrapping at a terminal's width."""

import functools
import json
import re
from collections import Counter
from collections.abc import Iterator

from fr_exporter.recorder.logs.builders import Context
from fr_exporter.recorder.logs.events import Location, Meaning
from fr_exporter.recorder.logs.fields import RANK_MARK, STAMP, by_rank
from fr_exporter.recorder.logs.patterns import matches, meaning_of

Numbered = tuple[int, str]  # a line's number in its file, and its text

_JSON = re.compile(r'[\s\[\]{},]*"(?!.*[^\\]""[^\s,}\]])')  # but not CSV, which doubles its quotes
_STRING = re.compile(r'"([^"\\]*(?:\\.[^"\\]*)*)(?:"(\s*:)?|\\?$)')
_OF_AN_EXPORT = re.compile(
    rb'(?i)(^|[",])@?(log|message|msg|line|_raw|\w+Payload|body|stream|time|timestamp|ts)("\s*:|"?,|"?\r?$)|\[rank[0-9]+\]:|ProcessGroup',
    re.MULTILINE,
)
_OPENING = re.compile(f"{RANK_MARK.pattern}|(?<![:\\[]){STAMP.pattern}|Traceback \\(most")
_NOWHERE = Location("", 0)
_NARROWEST = 40
_WIDTHS_TRIED = 3


def looks_like_an_export(head: bytes) -> bool:
    """Whether a JSON or CSV file begins like a log, and not like a data set, a configuration or a dump."""
    return bool(_OF_AN_EXPORT.search(head.replace(b"\0", b"")))


def from_json(number: int, text: str) -> Iterator[Numbered]:
    """Every string that is a value, since each log collector has its own name for the message. Other lines pass."""
    if not _JSON.match(text):
        yield number, text.rstrip()
        return
    for value, is_key in _STRING.findall(text):
        if not is_key:
            try:
                yield number, json.loads(f'"{value}"', strict=False).rstrip()
            except ValueError:
                yield number, value


def unwrapped(lines: list[Numbered]) -> list[Numbered]:
    """Tries the likely widths, and takes the one at which the table's patterns find the most, if they find more."""
    best, most = lines, 0
    for width in _likely_widths(lines):
        for at_words in (False, True):
            groups = _grouped(lines, width, at_words)
            if len(groups) == len(lines):
                continue
            joined = [(group[0][0], _join([text for _, text in group], width, at_words)) for group in groups]
            changed = ((group, text) for group, (_, text) in zip(groups, joined, strict=True) if len(group) > 1)
            gain = sum(_fields_found(text) - sum(_fields_found(part) for _, part in group) for group, text in changed)
            if gain > most:
                best, most = joined, gain
    return best


def _likely_widths(lines: list[Numbered]) -> list[int]:
    """The longest line's and the commonest, since a paste can stand among lines that were not wrapped."""
    lengths = Counter(length for _, text in lines if (length := len(text)) >= _NARROWEST)
    common = [length for length, count in lengths.most_common(_WIDTHS_TRIED) if count > 1]
    common = [width for width in common if sum(n for own, n in lengths.items() if own > width) <= 1 + len(lines) // 10]
    return list(dict.fromkeys([max(lengths), *common])) if lengths else []


def _grouped(lines: list[Numbered], width: int, at_words: bool) -> list[list[Numbered]]:
    groups: list[list[Numbered]] = []
    for number, text in lines:
        last_number, last = groups[-1][-1] if groups else (-1, "")
        room = len(text.partition(" ")[0]) if at_words else 1  # a break at a space leaves the line shorter
        full = number == last_number + 1 and width - room <= len(last) <= width
        if full and text and not _begins_a_line(text, groups[-1]):
            groups[-1].append((number, text))
        else:
            groups.append([(number, text)])
    return groups


def _begins_a_line(text: str, before: list[Numbered]) -> bool:
    """A rank's mark or a time opens a line, after any launcher's prefix."""
    return bool(_OPENING.search(text)) and any(_OPENING.search(own) for _, own in before)


def _join(parts: list[str], width: int, at_words: bool) -> str:
    return " ".join(parts) if at_words else "".join(part.ljust(width) for part in parts).rstrip()


@functools.lru_cache(maxsize=256)
def _fields_found(line: str) -> int:
    found = 0
    for rank, text in by_rank(line):
        for pattern, match in matches(text):
            if not pattern.common and (not callable(pattern.gives) or pattern.gives(match, Context(rank, _NOWHERE))):
                found += 1 + sum(group is not None for group in match.groups())
        if "Error: " in text and (meaning := meaning_of(text[text.rfind(" ", 0, text.find("Error: ")) + 1 :])):
            found += 1 + (meaning.gives is Meaning.GAVE_UP)
    return found
