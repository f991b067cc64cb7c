"""Turns a log into events, and follows what spans several lines: tracebacks and torchrun's summary."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fr_exporter.model.text import clean
from fr_exporter.recorder.logs import events
from fr_exporter.recorder.logs.builders import Context, Match, agent_of
from fr_exporter.recorder.logs.events import Error, Event, Fatality, Fragment, Location, Meaning
from fr_exporter.recorder.logs.fields import by_rank, time_of
from fr_exporter.recorder.logs.lines import Record, read_records
from fr_exporter.recorder.logs.order import oldest_first
from fr_exporter.recorder.logs.patterns import matches, meaning_of

_LONGEST_GAP = 2000  # lines with no sign of a failure, after which what was unfinished is forgotten
_LONGEST_STOP = 120.0  # seconds from torchrun's SIGTERM to its report
_HOOKED_EXCEPTION = re.compile(r" [A-Za-z_][\w.]*(?=: |:?$| \[repeated)")
_OF_THE_LAUNCHER = re.compile(
    r"[\w.]*(ChildFailedError|SignalException|CalledProcessError|Process(Exited|Raised)Exception|Rendezvous\w+)\b"
)
_TOP_OF_A_PROCESS = ("<module>", "_run_module_as_main", "_bootstrap", "_wrap")


def read_events(pieces: Iterable[bytes], path: str, file_rank: int | None = None) -> Iterator[Event]:
    """`file_rank` is for lines that name no rank, in a log whose name does."""
    reader, last = _Reader(path, file_rank), 0
    for record in oldest_first(read_records(pieces)):
        if abs(record.number - last) > _LONGEST_GAP:
            reader = _Reader(path, file_rank)
        last = record.number
        for mark, text in by_rank(record.text):
            yield from reader.read(record, mark, text)


class _Traceback(NamedTuple):
    kind: Fatality
    near: float | None
    frame: tuple[str, str, int] | None = None  # the innermost so far


class _Reader:
    def __init__(self, path: str, file_rank: int | None) -> None:
        self._path, self._file_rank = path, file_rank
        self._tracebacks: dict[int | None, _Traceback] = {}  # unfinished
        self._raised: set[int | None] = set()  # further lines of these ranks belong to their exception's message
        self._tops = 0  # frames at the top of a process, with no rank, whose exception has not come yet
        self._rows: list[tuple[int, int]] = []  # of a summary: the rank and local rank, until their status follows
        self._stopped: dict[str, dict[str, float | None]] = defaultdict(dict)  # by launcher and pid: when
        self._stopping = self._root_cause = False

    def read(self, record: Record, mark: int | None, text: str) -> Iterator[Event]:
        line = Context(self._file_rank if mark is None else mark, Location(self._path, record.number))
        parts: dict[Fragment, Match] = {}
        event, name = None, "an exception"
        for pattern, match in matches(text):
            if isinstance(pattern.gives, Fragment):
                parts[pattern.gives] = match
            elif event is None and callable(pattern.gives):
                event, name = pattern.gives(match, line), pattern.name
        found = [*self._summary(parts, line), *self._exception(parts, record, mark, text, line)]
        if isinstance(event, events.Failure):
            found.append(self._with_workers(event))
        elif isinstance(event, Error):
            in_a_traceback = mark in self._tracebacks or (parts.keys() - {Fragment.REPEATED})
            if not (event.kind is Fatality.UNPLACED and in_a_traceback):
                found.append(_with_meaning(event, text)._replace(late=self._stopping, near=record.near))
        elif event:
            found.append(event)
        yield from found
        if (repeated := parts.get(Fragment.REPEATED)) and any(map(_is_a_ranks_own, found)):
            yield events.Hidden(int(repeated[1]) - 1, any(map(_shows_a_wait, found)), name)

    def _with_workers(self, failure: events.Failure) -> events.Failure:
        times = self._stopped.pop(failure.agent, {}).values()
        self._stopping = False
        self._raised.clear()
        stopped = sum(at is not None and abs((failure.at or 0.0) - at) <= _LONGEST_STOP for at in times)
        return failure._replace(workers=1 + stopped)

    def _summary(self, parts: dict[Fragment, Match], line: Context) -> Iterator[Event]:
        if stop := parts.get(Fragment.STOPPING):
            self._stopping = True
            if stop[1]:
                self._stopped[agent_of(stop.string)][stop[1]] = time_of(stop.string)
        self._root_cause |= Fragment.ROOT_CAUSE in parts
        if row := parts.get(Fragment.SUMMARY_RANK):
            self._rows[1:] = [(int(row[1]), int(row[2]))]
        if status := parts.get(Fragment.SUMMARY_STATUS):
            rows, first, self._rows, self._root_cause = self._rows, self._root_cause, [], False
            if len(rows) == 1:  # or else the summaries of several hosts run into each other
                process = events.EndedWorker(rows[0][1], int(status[2]), int(status[1]))
                yield events.Exit(rows[0][0], process, first, line.source)

    def _exception(
        self, parts: dict[Fragment, Match], record: Record, mark: int | None, text: str, line: Context
    ) -> Iterator[Error]:
        # Only torch's hook leaves a space after the mark. Its loggers put the same mark on what was caught, and so
        # does `torchrun --role rank --tee`, with the local rank in it.
        if header := parts.get(Fragment.TRACEBACK):
            hooked = mark is not None and text[: header.start()] == " "
            self._tracebacks[mark] = _Traceback(Fatality.UNCAUGHT if hooked else Fatality.PRINTED, record.near)
            return
        known = self._tracebacks.get(mark)
        if frame := parts.get(Fragment.FRAME):
            hooked = mark is not None and text[: frame.start()] == "   " and mark not in self._raised
            known = known or _Traceback(Fatality.UNCAUGHT if hooked else Fatality.PRINTED, record.near)
            self._tracebacks[mark] = known._replace(frame=(clean(frame[3]), clean(frame[1], 256), int(frame[2])))
            self._tops += mark is None and frame[3] in _TOP_OF_A_PROCESS and not known.frame
            return
        raised, hooked_line = parts.get(Fragment.EXCEPTION), mark is not None and _HOOKED_EXCEPTION.match(text)
        if known and known.kind is Fatality.UNCAUGHT:
            raised = hooked_line or None
        if not raised:
            return
        words = text[raised.start() :].partition(" [repeated ")[0].strip()
        if not known:  # Ray has hidden its traceback, or the log begins here
            if mark in self._raised and mark is not None:
                return
            known = _Traceback(
                Fatality.UNCAUGHT if hooked_line and raised.start() == 1 else Fatality.UNPLACED, record.near
            )
        self._tracebacks.pop(mark, None)
        self._raised.add(mark)
        top, self._tops = mark is None and self._tops > 0, max(self._tops - (mark is None), 0)
        if _OF_THE_LAUNCHER.match(words) or (
            known.frame and "torch/distributed/elastic/" in known.frame[1] and mark is None
        ):
            self._stopping = False
            yield Error(None, Fatality.UNPLACED, line.quote(words), late=True)
            return
        rank = mark if known.kind is Fatality.UNCAUGHT else self._file_rank
        error = Error(
            rank, known.kind, line.quote(words), Meaning.OWN, None, known.frame, self._stopping, known.near, top
        )
        yield _with_meaning(error, words)


def _with_meaning(error: Error, text: str) -> Error:
    """`text` is the whole line, of which a quote may be only the beginning."""
    if error.meaning is not Meaning.OWN or error.kind is Fatality.OUT_OF_MEMORY:
        return error
    row = meaning_of(text[max(text.find(error.quote.text[:20]), 0) :], error.frame[1] if error.frame else "")
    if row is None or not isinstance(row.gives, Meaning):
        return error
    if error.kind is Fatality.UNPLACED:  # with no traceback, only the words of a known library count
        is_known = any(sign in text for sign in row.signs) and "Error: " in text
        return error._replace(kind=Fatality.PRINTED, meaning=row.gives) if is_known else error
    return error._replace(meaning=row.gives)


def _is_a_ranks_own(event: Event) -> bool:
    uncaught = isinstance(event, Error) and event.kind is Fatality.UNCAUGHT
    return uncaught or _shows_a_wait(event) or isinstance(event, events.LoggedCounters | events.StuckWatchdog)


def _shows_a_wait(event: Event) -> bool:
    if isinstance(event, events.LoggedCounters):
        return event.failed is not None
    if isinstance(event, Error):
        return event.meaning is Meaning.GAVE_UP and event.kind is not Fatality.KERNEL_TIMEOUT
    return isinstance(event, events.Timeout | events.Waited | events.FailedCheck)
