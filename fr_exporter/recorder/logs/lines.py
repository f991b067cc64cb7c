"""Finds what PyTorch, torchrun and the kernel say of a failure in a job's log, whatever stands in front of it."""

import datetime
import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple, TextIO

from fr_exporter.model.text import clean
from fr_exporter.recorder.groups import DEFAULT

_BLOCK = 1 << 16  # characters; also the longest line that is kept whole
_LONGEST_TRACEBACK = 8  # blocks
# Nearly every block holds none of these, and a search for a fixed text is many times faster than any pattern.
_OUT_OF_MEMORY = ("oom-kill", "oom_kill", "OOMKilled", "Out Of Memory", "ut of memory: Kill", "running low on memory")
_TRACEBACK = "Traceback (most recent call last)"
_STOPPING = (" closing signal ", " CANCELLED AT ")  # torchrun's words and Slurm's
_OF_A_WATCHDOG = ("collective operation timeout", "last completed ", "Operation timed out after")
_SIGNS = (*_OF_A_WATCHDOG, *_OUT_OF_MEMORY, *_STOPPING, _TRACEBACK, "exitcode")
_WORTH_READING = re.compile("|".join(map(re.escape, (*_SIGNS, "(local_rank: "))))

_N = "[0-9]{1,20}"
_COLOUR = re.compile(r"(\x1b|\\u001b)\[[0-9;?]*[A-Za-z]")
_GLOBAL_RANK = re.compile(r"\[rank([0-9]{1,6})\]:")
_STAMP = re.compile(r"[EWIF]([01]?[0-9])([0-3][0-9]) ([0-9]{2}):([0-9]{2}):([0-9]{2})\.[0-9]+ ([0-9]+ )?")
_TAG = re.compile(
    r"\[(?:PG (?:ID [0-9]+ )?(?:PG )?(?P<stated>GUID )?(?P<name>\w+) ?(?:\((?P<about>[^\]]*?)\))? )?"
    r"Rank (?P<own>[0-9]{1,6})\]"
)
_WORK = re.compile(
    rf"collective operation timeout: WorkNCCL\((?:SeqNum=({_N}), )?OpType=(\w+), (?:NumelIn=({_N}), NumelOut=({_N}), )?"
    rf".{{0,200}}?Timeout\(ms\)=({_N})\) ran for ({_N})"
)
_COUNTERS = re.compile(rf"ast enqueued (?:NCCL )?work: (-?{_N}),.{{0,80}}? last completed (?:NCCL )?work: (-?{_N})")
_FAILED_WORK = re.compile(rf"(?:Timeout at NCCL work|watchdog at work(?: sequence id)?): ({_N})")
_SIGNAL = re.compile(r"Received a (?:\w+ ){1,2}signal(?:.*? from +rank ([0-9]{1,6}))?")
_NCCL2 = re.compile(rf"\[TC\]\[rank=([0-9]{{1,6}})\]\[name=([^\]]*)\] Operation timed out after ({_N}) ms")
_FAILURE = re.compile(r"failed \(exitcode: (-?[0-9]{1,4})\) local_rank: ([0-9]{1,6}) \(pid: ([0-9]{1,9})")
_SUMMARY_RANK = re.compile(r"rank +: ([0-9]{1,6}) \(local_rank: ([0-9]{1,6})")
_SUMMARY_STATUS = re.compile(r"exitcode +: (-?[0-9]{1,4}) \(pid: ([0-9]{1,9})")
_FRAME = re.compile(r'File \\?"(.*?)\\?", line ([0-9]{1,9}), in ([\w<>]+)')
_RAISED = re.compile(r"(?<![\w.])[\w.]*(?:Error|Exception|Interrupt|Exit)(?:: .*|$)")
_ANY_RAISED = re.compile(r" [A-Za-z_][\w.]*(?:: .*|$)")
_OF_THE_LAUNCHER = re.compile(r"[\w.]*(ChildFailedError|SignalException|CalledProcessError|Rendezvous\w+)\b")


class Tag(NamedTuple):
    """How a watchdog names its group."""

    name: str
    description: str
    own_rank: int  # in the group
    stated: bool  # the name is the same on every member; before torch 2.5 it is each rank's own number for it


class Work(NamedTuple):
    sequence: int
    op: str
    elements: tuple[int, ...]  # in and out, where stated
    timeout: float


class Timeout(NamedTuple):
    rank: int | None
    at: float | None  # seconds into the year, in the host's time zone
    tag: Tag
    work: Work | None  # nccl2 says none of it
    ran: float
    repeated: bool = False  # by the exception that ends the process


class Counters(NamedTuple):
    rank: int | None
    at: float | None
    tag: Tag
    enqueued: int
    completed: int
    failed: int | None  # the work that they are printed for; None in answer to a dump signal
    signaller: int | None = None


class Kind(Enum):
    UNCAUGHT = "uncaught"  # torch's own hook printed it, so it ended the rank
    PRINTED = "printed"  # it may have been caught
    OUT_OF_MEMORY = "out_of_memory"  # a process was killed for it


class Error(NamedTuple):
    rank: int | None
    kind: Kind
    text: str
    frame: tuple[str, str, int] | None = None  # the innermost: function, file, line
    late: bool = False  # the job was being stopped by then


class Process(NamedTuple):
    """A worker that has ended, as torchrun knows it."""

    local_rank: int
    pid: int
    status: int


class Failure(NamedTuple):
    """torchrun gives up on its workers, and names the first of them to have ended."""

    at: float | None
    agent: str
    process: Process


class Exit(NamedTuple):
    """A row of torchrun's summary."""

    rank: int
    process: Process


Event = Timeout | Counters | Error | Failure | Exit


def read_events(log: TextIO, file_rank: int | None = None) -> Iterator[Event]:
    """`file_rank` is for lines that name no rank, in a log whose name does."""
    reader, rest, alert = _Reader(file_rank), "", 0
    while block := (piece := log.read(_BLOCK)) or (rest and "\n"):
        whole, _, rest = (rest + block).rpartition("\n")
        rest = rest[-_BLOCK:] if piece else ""
        if any(sign in whole for sign in _SIGNS):
            alert = _LONGEST_TRACEBACK
        elif alert and (reader.tracebacks or reader.in_summary):
            alert -= 1
        else:
            reader.forget()
            continue
        for line in whole.split("\n"):
            if reader.tracebacks or _WORTH_READING.search(line):
                yield from reader.read(_COLOUR.sub("", line))


class _Traceback(NamedTuple):
    kind: Kind
    frame: tuple[str, str, int] | None = None  # the innermost so far


class _Reader:
    def __init__(self, file_rank: int | None) -> None:
        self._file_rank = file_rank
        self.tracebacks: dict[int | None, _Traceback] = {}  # unfinished
        self.in_summary = False
        self._rows: list[tuple[int, int]] = []  # of a summary: the rank and local rank, until their status follows
        self._stopping = False

    def forget(self) -> None:
        self.tracebacks.clear()
        self._rows.clear()
        self.in_summary = self._stopping = False

    def read(self, line: str) -> Iterator[Event]:
        """Ranks that share a file write into each other's lines."""
        first, *rest = _GLOBAL_RANK.split(line)
        for rank, text in ((None, first), *zip(map(int, rest[::2]), rest[1::2], strict=True)):
            if rank is not None or not rest or _WORTH_READING.search(text):
                own = self._file_rank if rank is None else rank
                if event := _watchdog(own, text) or self._launcher(text) or self._error(rank, text):
                    yield event

    def _launcher(self, text: str) -> Event | None:
        if failure := _FAILURE.search(text):
            stamp = _STAMP.search(text)
            agent = text[: stamp.start()] + (stamp[6] or "") if stamp else ""
            self.in_summary, self._stopping = True, False
            return Failure(_time(text), agent[-200:], Process(int(failure[2]), int(failure[3]), int(failure[1])))
        if any(sign in text for sign in _STOPPING):
            self._stopping = True
        elif row := _SUMMARY_RANK.search(text):
            self._rows[1:] = [(int(row[1]), int(row[2]))]
        elif status := _SUMMARY_STATUS.search(text):
            rows, self._rows = self._rows, []
            if len(rows) == 1:  # or else the summaries of several hosts run into each other
                return Exit(rows[0][0], Process(rows[0][1], int(status[2]), int(status[1])))
        return None

    def _error(self, rank: int | None, text: str) -> Error | None:
        if _TRACEBACK in text:
            # Only torch's hook leaves a space. Its loggers put the same mark on what was caught, and so does
            # `torchrun --role rank --tee`, with the local rank in it.
            hooked = rank is not None and text.startswith(f" {_TRACEBACK}")
            self.tracebacks[rank] = _Traceback(Kind.UNCAUGHT if hooked else Kind.PRINTED)
        elif rank in self.tracebacks:
            kind, innermost = self.tracebacks[rank]
            if frame := _FRAME.search(text):
                self.tracebacks[rank] = _Traceback(kind, (clean(frame[3]), clean(frame[1], 256), int(frame[2])))
            elif raised := _ANY_RAISED.match(text) if kind is Kind.UNCAUGHT else _RAISED.search(text[:2000]):
                del self.tracebacks[rank]
                if not _OF_THE_LAUNCHER.match(words := clean(raised[0].strip(), 240)):
                    return Error(
                        rank if kind is Kind.UNCAUGHT else self._file_rank, kind, words, innermost, self._stopping
                    )
                self._stopping = False
        if any(sign in text for sign in _OUT_OF_MEMORY):
            return Error(None, Kind.OUT_OF_MEMORY, clean(text.strip(), 240))
        return None


def _watchdog(rank: int | None, text: str) -> Timeout | Counters | None:
    if found := _NCCL2.search(text):
        return Timeout(rank, _time(text), Tag(clean(found[2], 64), "", int(found[1]), True), None, int(found[3]) / 1000)
    if (found := _WORK.search(text)) and (tag := _tag(text[: found.start()])):
        sequence, op, inputs, outputs, timeout, ran = found.groups()
        elements = (int(inputs), int(outputs)) if inputs else ()
        work = Work(int(sequence or 0), op, elements, int(timeout) / 1000)
        repeated = "with exception" in text or "what():" in text or "Error: " in text
        return Timeout(rank, _time(text), tag, work, int(ran) / 1000, repeated)
    if (found := _COUNTERS.search(text)) and (tag := _tag(text[: found.start()])):
        failed, signal = _FAILED_WORK.search(text), _SIGNAL.search(text)
        if failed or signal:
            signaller = int(signal[1]) if signal and signal[1] else None
            counters = int(found[1]), int(found[2])
            return Counters(rank, _time(text), tag, *counters, int(failed[1]) if failed else None, signaller)
    return None


def _tag(text: str) -> Tag | None:
    """With no name where the line gives only the rank in the group."""
    found = _TAG.search(text)
    if not found:
        return None
    about = "" if found["about"] in (None, "undefined") else clean(found["about"], 64)
    name = DEFAULT if about == "default_pg" else clean(found["name"] or "", 64)
    return Tag(name, about, int(found["own"]), bool(found["stated"]) or name == DEFAULT)


def _time(text: str) -> float | None:
    """Whole seconds: the fraction in PyTorch's lines comes from another clock."""
    stamp = _STAMP.search(text)
    try:
        moment = (
            datetime.datetime.strptime(" ".join(["2000", *stamp.groups()[:5]]), "%Y %m %d %H %M %S") if stamp else None
        )
    except ValueError:
        return None
    return (moment - datetime.datetime(2000, 1, 1)).total_seconds() if moment else None
