"""Plurals, and the past tense for a job that has ended."""

import re
from collections.abc import Iterable, Sequence

from fr_exporter.model.verdict import ENDED, Verdict

_PAST = {"waits": "waited", "wait": "waited", "is": "was", "are": "were", "has": "had", "have": "had", "holds": "held"}
_VERBS = re.compile(rf"(?<!\S)(?<!\ba )(?<!\bto )({'|'.join(_PAST)})(?![^\s,;])(?! \()")
_PLURALS = {"waits": "wait", "is": "are", "was": "were", "has": "have"}


def have_ended(verdict: Verdict, ranks: Iterable[int] | None = None) -> bool:
    """Whether these ranks have ended, or else all in sight. A dump does not say that its rank has."""
    ended = [verdict.activity.get(number) in ENDED for number in (verdict.activity if ranks is None else ranks)]
    return bool(ended) and all(ended)


def past(text: str, ended: bool = True) -> str:
    """Puts a phrase into the past tense. Use it on our own words only, never on an exception's message."""
    return _VERBS.sub(lambda verb: _PAST[verb[0]], text) if ended else text


def agreeing(text: str, ranks: Sequence[int]) -> str:
    """Makes a phrase about one rank agree in number with these ranks."""
    verb, space, rest = text.partition(" ")
    return text if len(ranks) == 1 else _PLURALS.get(verb, verb) + space + rest


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
