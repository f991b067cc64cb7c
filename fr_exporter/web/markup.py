"""Turns the report's plain text into markup. Each piece is escaped before anything is put around it."""

import base64
import gzip
import json
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from markupsafe import Markup, escape

from fr_exporter.report.tables import Row

_RANGE = r"\d{1,9}(?:-\d{1,9}(?: every \d+)?)?\b"
_NAMED = re.compile(rf"(?<=\b[Rr]ank )(\d{{1,9}})\b|(?<=\b[Rr]anks )({_RANGE}(?:, {_RANGE})*)|`([^`]+)`")
_NUMBER = re.compile(r"(?<!every )\b\d{1,9}\b")


class Links(NamedTuple):
    """Makes each rank of one job a link to it."""

    prefix: str  # of the address, before the rank's number
    size: int

    def ranks(self, folded: object) -> Markup:
        """Links every number in the text as a rank, except for a stride."""
        return _replaced(_NUMBER, str(folded), lambda found: self._link(found[0]))

    def text(self, sentence: str) -> Markup:
        """Links the ranks that the text names, and sets a command between backticks as code."""
        return _replaced(_NAMED, sentence, lambda found: _code(found[3]) if found[3] else self.ranks(found[0]))

    def _link(self, number: str) -> Markup:
        if int(number) >= self.size:
            return escape(number)
        return Markup('<a class="rank" href="{0}{1}">{1}</a>').format(self.prefix, number)


def _code(text: str) -> Markup:
    return Markup("<code>{}</code>").format(text)


def _replaced(pattern: re.Pattern[str], text: str, replacement: Callable[[re.Match[str]], Markup]) -> Markup:
    pieces: list[str] = []
    end = 0
    for found in pattern.finditer(text):
        pieces += (text[end : found.start()], replacement(found))
        end = found.end()
    return Markup().join([*pieces, text[end:]])


def packed(rows: Iterable[Row]) -> str:
    """Packs thousands of rows into a few kilobytes, which filter.js unpacks when they are searched."""
    document = json.dumps([(row.role.word, *row.cells) for row in rows], separators=(",", ":"))
    return base64.b64encode(gzip.compress(document.encode(), compresslevel=6, mtime=0)).decode()
