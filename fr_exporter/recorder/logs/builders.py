"""Builds an event from a line that matches a row of the table in patterns.py."""

import re
import signal
from collections.abc import Callable
from typing import NamedTuple

from fr_exporter.model.text import clean
from fr_exporter.recorder.groups import DEFAULT
from fr_exporter.recorder.logs import events
from fr_exporter.recorder.logs.events import Event, Fatality, Location, Meaning, Progress, Quote, Tag
from fr_exporter.recorder.logs.fields import STAMP, tag_of, time_of

Match = re.Match[str]
_LONGEST_QUOTE = 240
_SIGNALS = {  # as a shell or a launcher describes them
    "Killed": "SIGKILL",
    "Segmentation fault": "SIGSEGV",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
}
SIGNAL_WORDS = "|".join(_SIGNALS)


class Context(NamedTuple):
    """What is known of a line besides its text."""

    rank: int | None
    source: Location

    def quote(self, text: str) -> Quote:
        text = text.strip()
        return Quote(
            self.source, clean(text[:_LONGEST_QUOTE].replace("\t", " "), 2000) + "..." * bool(text[_LONGEST_QUOTE:])
        )


Builder = Callable[[Match, Context], Event | None]


def signal_name(status: int) -> str:
    """Of an exit status; a shell between the launcher and the rank adds 128. Empty where it is no signal's."""
    number = status - 128 if status > 128 else -status
    return signal.Signals(number).name if 0 < number < 32 else ""


def timeout(match: Match, line: Context) -> Event | None:
    text = match.string
    if not (tag := _tag(match, line)):
        return None
    backend, sequence, op, inputs, outputs, limit, ran = match.groups()
    elements = (int(inputs), int(outputs)) if inputs else ()
    work = events.Work((backend or "").lower(), int(sequence or 0), op or "", elements, _seconds(limit))
    repeated = any(words in text for words in ("with exception", "what():", "Error: "))
    return events.Timeout(line.rank, time_of(text), tag, work, _seconds(ran), repeated)


def nccl2_timeout(match: Match, line: Context) -> Event:
    tag = Tag(clean(match[2], 64), "", int(match[1]), True)
    return events.Timeout(line.rank, time_of(match.string), tag, None, _seconds(match[3]))


def reported_timeout(match: Match, line: Context) -> Event:
    work = events.Work("", int(match[3]), match[2], (), None)
    return events.Timeout(None, None, Tag("", "", int(match[1]), False), work, None, repeated=True)


def counters(match: Match, line: Context) -> Event | None:
    if not (tag := _tag(match, line)):
        return None
    fields = {name: None if value is None else int(value) for name, value in match.groupdict().items()}
    signaller = line.rank if "this local rank" in match.string else fields.get("signaller")
    at = time_of(match.string)
    return events.LoggedCounters(
        line.rank, at, tag, fields["enqueued"], fields["completed"], fields.get("failed"), signaller
    )


def waited(match: Match, line: Context) -> Event | None:
    return None if (rank := _rank(match, line)) is None else events.Waited(rank)


def stuck_watchdog(match: Match, line: Context) -> Event:
    words = match.string[match.start() :].partition(" This typically")[0]
    return events.StuckWatchdog(line.rank, time_of(match.string), _tag(match, line), line.quote(words))


def watchdog_error(match: Match, line: Context) -> Event:
    rank, words = _rank(match, line), match.string[match.end() :]
    return events.Error(rank, Fatality.UNCAUGHT, line.quote(words), at=time_of(match.string))


def report(progress: Progress) -> Builder:
    def build(match: Match, line: Context) -> Event:
        ranks = tuple(map(int, re.findall("[0-9]{1,6}", match["ranks"])))
        sequence = int(match.groupdict().get("sequence") or 0)
        return events.Report(line.rank, progress, ranks, sequence, line.quote(match.string[match.start() :]))

    return build


def failed_check(match: Match, line: Context) -> Event:
    fields = match.groups()
    own, other = (
        events.Fingerprint(int(rank), int(sequence or 0), op, (shape or "").replace(" ", ""), clean(dtypes or "", 64))
        if rank
        else None
        for rank, sequence, op, shape, dtypes in (fields[:5], fields[5:])
    )
    assert own
    backend = "gloo" if "device=cpu" in match.string else ""
    return events.FailedCheck(
        line.rank, own, other, backend, line.quote("Detected mismatch between collectives on ranks.")
    )


def failure(match: Match, line: Context) -> Event:
    process = events.EndedWorker(int(match[2]), int(match[3]), int(match[1]))
    return events.Failure(time_of(match.string), agent_of(match.string), process, line.source)


def agent_of(text: str) -> str:
    """What tells one host's torchrun from another's: the prefix of its lines, and its pid."""
    stamp = STAMP.search(text)
    return (re.sub(r"[0-9-]{10}[T ][0-9:.,]+Z?", "", text[: stamp.start()]) + (stamp[6] or ""))[-200:] if stamp else ""


def killed(*, is_rank: bool) -> Builder:
    def build(match: Match, line: Context) -> Event | None:
        number, how = match.groupdict().get("number") or line.rank, match["signal"]
        name = signal_name(-int(how)) if how.isdecimal() else _SIGNALS.get(how, how)
        if number is None:
            return events.Error(None, Fatality.UNPLACED, line.quote(match.string))
        return events.Killed(int(number), is_rank, name, line.source)

    return build


def error(kind: Fatality, meaning: Meaning = Meaning.OWN) -> Builder:
    def build(match: Match, line: Context) -> Event:
        rank = None if kind is Fatality.OUT_OF_MEMORY else line.rank
        return events.Error(rank, kind, line.quote(match.string), meaning)

    return build


def job_id(match: Match, line: Context) -> Event:
    return events.JobId(match[1])


def _seconds(milliseconds: str | None) -> float | None:
    return int(milliseconds) / 1000 if milliseconds else None


def _tag(match: Match, line: Context) -> Tag | None:
    """A rank's mark will do for a line that has lost its tag."""
    tag = tag_of(match.string[: match.end()])
    return tag or (None if line.rank is None else Tag("", "", line.rank, False))


def _rank(match: Match, line: Context) -> int | None:
    """A rank's number in the default group is its number in the world."""
    tag = _tag(match, line)
    return tag.own_rank if line.rank is None and tag and tag.name == DEFAULT else line.rank
