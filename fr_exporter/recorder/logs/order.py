"""Puts the records of a log in the order in which they were written. A cloud console exports the newest first."""

import itertools
from collections.abc import Iterator, Sequence

from fr_exporter.recorder.logs.fields import by_rank
from fr_exporter.recorder.logs.lines import Record
from fr_exporter.recorder.logs.patterns import matches

_SAMPLE = 2000  # records, which decide the order
_REVERSED_AT_ONCE = 100_000  # a longer log is read in parts, which their times then sort into attempts
_IN_ORDER = (  # rows of the table of patterns, as one process prints them
    ("a collective timed out", "the counters at a failure"),
    ("the counters at a failure", "what follows a failed wait"),
    ("the desync report's timeout", "ranks that started"),
    ("a traceback", "a frame"),
    ("a frame", "an exception"),
    ("the job is being stopped", "torchrun's first failure"),
    ("torchrun's first failure", "a rank in its summary"),
    ("a rank in its summary", "a status in its summary"),
)
_ACROSS_RANKS = ("a collective timed out", "a dump signal")


def oldest_first(records: Iterator[Record]) -> Iterator[Record]:
    sample = list(itertools.islice(records, _SAMPLE))
    records = itertools.chain(sample, records)
    if 2 * _votes_of_lines(sample) + _votes_of_times(sample) >= 0:
        yield from records
    while part := list(itertools.islice(records, _REVERSED_AT_ONCE)):
        yield from reversed(part)


def _votes_of_lines(records: Sequence[Record]) -> int:
    """Positive for oldest first. A pair votes only where its first and its last occurrences agree."""
    spans: dict[tuple[int | str | None, str], tuple[int, int]] = {}
    for index, record in enumerate(records):
        for rank, text in by_rank(record.text):
            for pattern, _ in matches(text) if "with exception" not in text else ():
                for key in (rank, pattern.name), ("any", pattern.name):
                    spans[key] = spans.get(key, (index, index))[0], index
    votes = 0
    for who in {who for who, _ in spans}:
        for earlier, later in (_ACROSS_RANKS,) if who == "any" else _IN_ORDER:
            if (one := spans.get((who, earlier))) and (other := spans.get((who, later))):
                votes += (one[0] < other[0] and one[1] < other[1]) - (one[0] > other[0] and one[1] > other[1])
    return votes


def _votes_of_times(records: Sequence[Record]) -> int:
    times = [record.near for record in records if record.near is not None]
    return sum((later > earlier) - (later < earlier) for earlier, later in itertools.pairwise(times))
