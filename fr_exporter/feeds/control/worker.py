"""Polls one worker of PyTorch's control plane, with as few requests as possible."""

import json
import time
import zlib
from dataclasses import dataclass, replace

from fr_exporter.backends import BACKENDS, Backend, find
from fr_exporter.feeds.control import stack as control_stack
from fr_exporter.feeds.control.client import ask
from fr_exporter.feeds.control.stack import Whereabouts
from fr_exporter.feeds.decoding.decoder import Decoder, Task
from fr_exporter.feeds.settings import Worker
from fr_exporter.model.dump import Dump
from fr_exporter.recorder.dumps.assemble import written_by
from fr_exporter.recorder.refusal import Refused

_NAMES_BACKENDS = "fr_dump_file"  # a handler that came with the `backend` parameter, which earlier releases ignore
MAX_ANSWER_MB = 64
_STACK, _WAIT_COUNTERS = "dump_traceback", "wait_counter_values"
_REST_SECONDS = 1.0
# Copying a ring holds a lock that every collective takes. A megabyte takes up to 40 ms, so this keeps it to 2%.
_REST_SECONDS_PER_MB = 2.0
_REST_AFTER_TOO_LARGE, _REST_AFTER_FAILURE = 300.0, 10.0  # the worker may have copied its ring all the same


@dataclass(frozen=True)
class PollResult:
    dump: Dump
    exact: bool  # has the entries, which alone tell collectives from sends and receives
    asked_at: float  # on the monotonic clock
    still_since: float
    whereabouts: Whereabouts = control_stack.UNREAD
    mixed: bool | None = None  # a group numbers its calls together with gloo's; None until a stall has asked


def recorders(address: str) -> list[str]:
    """The worker's handlers, of which at least one gives a recorder. Raises Refused."""
    try:
        handlers = json.loads(ask(address, "", 1))
    except (ValueError, RecursionError):
        handlers = None
    if not isinstance(handlers, list):
        raise Refused("not_a_dump", "it does not answer as PyTorch's control plane does")
    if not _readable(handlers):
        names = " and ".join(dict.fromkeys(backend.handler for backend in BACKENDS if backend.handler))
        raise Refused("not_a_dump", f"its PyTorch has neither of the handlers {names}")
    return handlers


def _readable(handlers: list[str]) -> list[Backend]:
    return [row for row in BACKENDS if row.handler in handlers and (not row.hooked or _NAMES_BACKENDS in handlers)]


def _request(backend: Backend, *, entries: bool) -> str:
    """The request for a backend's recorder. Only one that queries events can be asked for its counters alone."""
    if backend.hooked:
        return f"{backend.handler}?backend={backend.name}"
    return backend.handler + "?includecollectives=false" * (backend.queries_events and not entries)


class WorkerPoller:
    """Polls one worker. `visit` runs on one thread at a time. Others read `sighting`, `problem` and `due`, and set
    `wants_stack`."""

    def __init__(self, worker: Worker, decoder: Decoder, stall_after: float, most_mb: int) -> None:
        self.worker, self._decoder, self._stall_after = worker, decoder, stall_after
        self._most_mb = min(most_mb, MAX_ANSWER_MB)
        self.sighting: PollResult | None = None
        self.problem: Refused | None = None
        self.due = 0.0
        self.wants_stack = False
        self.decoded = 0
        self._handlers: list[str] = []
        self._answers: dict[str, tuple[int, Dump]] = {}  # by request: the last answer's checksum, and what it said
        self._state: Dump | None = None
        self._always_entries = False
        self._no_entries: Refused | None = None
        self._entries_due = 0.0
        self._stack_due = 0.0

    def visit(self) -> None:
        try:
            self.sighting = self._look()
            self.problem = self._no_entries
        except Refused as refusal:
            self.sighting, self.problem = None, Refused(refusal.reason, refusal.detail)
            self._handlers, self._state = [], None  # it may come back as another process
        finally:
            self.due = max(time.monotonic() + _REST_SECONDS, self._entries_due if self._always_entries else 0.0)

    def _look(self) -> PollResult:
        asked_at = time.monotonic()
        self._handlers = self._handlers or recorders(self.worker.address)
        for backend in _readable(self._handlers):  # a device's first
            self._always_entries = not backend.queries_events
            state = self._read(backend, entries=self._always_entries)
            if state.recording:
                break
        if self.sighting is None or state is not self._state:
            self._state, self._stack_due, self._no_entries = state, 0.0, None
            return PollResult(state, self._always_entries, asked_at, time.monotonic())
        sighting = replace(self.sighting, asked_at=asked_at)
        stalled = state.recording and asked_at - sighting.still_since >= self._stall_after
        # Asking for entries queries their CUDA events, which ruins a graph capture. A capture begins by synchronising,
        # so a rank with an unfinished call is in none.
        if stalled and not sighting.exact and state.rank.unfinished and asked_at >= self._entries_due:
            try:
                sighting = replace(sighting, dump=self._read(backend, entries=True), exact=True)
                self._no_entries = None
            except Refused as refusal:  # its counters still say that it stands
                self._no_entries = Refused(refusal.reason, refusal.detail)
        if stalled and sighting.mixed is None:
            sighting = replace(sighting, mixed=backend.hooked and backend.on_device and self._shares_with_gloo(state))
        if self.wants_stack and asked_at >= self._stack_due:
            sighting = replace(sighting, whereabouts=self._whereabouts())
        return sighting

    def _shares_with_gloo(self, device: Dump) -> bool:
        on_gloo = self._read(find("gloo", hooked=True), entries=True).rank.groups
        names = {group.label.partition(":")[2] for group in device.rank.groups}
        return any(group.label.partition(":")[2] in names for group in on_gloo)

    def _read(self, backend: Backend, *, entries: bool) -> Dump:
        """Fetches and decodes a recorder. An unchanged answer gives the same object."""
        request = _request(backend, entries=entries)
        try:
            answer = ask(self.worker.address, request, self._most_mb)
        except Refused as refusal:
            if entries:
                rest = _REST_AFTER_TOO_LARGE if refusal.reason == "limit" else _REST_AFTER_FAILURE
                self._entries_due = time.monotonic() + rest
            raise
        if entries:
            self._entries_due = time.monotonic() + _REST_SECONDS_PER_MB * len(answer) / (1 << 20)
        checksum = zlib.crc32(answer)
        if request not in self._answers or self._answers[request][0] != checksum:
            if not answer.lstrip().startswith(b"{"):
                raise Refused("not_a_dump", "its answer is not a JSON object")
            (outcome,) = self._decoder.submit([Task(answer, self.worker.rank, time.time(), len(answer))]).result()
            if isinstance(outcome, Refused):
                raise outcome
            if outcome.rank.rank != self.worker.rank:
                raise Refused("malformed", f"--worker calls it rank {self.worker.rank}, in a world of {outcome.size}")
            # An answer without entries does not name its recorder, unless it is that of a gloo that records itself.
            self._answers[request] = checksum, written_by(outcome, find(backend.name, hooked=True))
            self.decoded += 1
        return self._answers[request][1]

    def _whereabouts(self) -> Whereabouts:
        address = self.worker.address
        try:
            counters = ask(address, _WAIT_COUNTERS, 1) if _WAIT_COUNTERS in self._handlers else b""
            found = control_stack.whereabouts(ask(address, _STACK, 1), counters)
        except Refused:
            # The handler waits for the GIL, and each request more would leave one more of its threads waiting.
            self._stack_due = float("inf")
            return control_stack.UNREADABLE
        self._stack_due = time.monotonic() + self._stall_after
        return found
