"""Puts phrases about a job that has ended into the past tense."""

import re
from collections.abc import Iterable

from fr_exporter.model.verdict import ENDED, Verdict

_PAST = {"waits": "waited", "wait": "waited", "is": "was", "are": "were", "has": "had", "have": "had", "holds": "held"}
_VERBS = re.compile(rf"(?<!\S)(?<!\ba )(?<!\bto )({'|'.join(_PAST)})(?![^\s,;])(?! \()")


def have_ended(verdict: Verdict, ranks: Iterable[int] | None = None) -> bool:
    """Whether these ranks have ended, or else all in sight. A dump does not say that its rank has."""
    ended = [verdict.activity.get(number) in ENDED for number in (verdict.activity if ranks is None else ranks)]
    return bool(ended) and all(ended)


def past(text: str, ended: bool = True) -> str:
    """Puts a phrase into the past tense. Use it on our own words only, never on an exception's message."""
    return _VERBS.sub(lambda verb: _PAST[verb[0]], text) if ended else text
