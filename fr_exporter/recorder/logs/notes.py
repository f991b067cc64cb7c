"""Writes the sentences that quote an attempt's log. Each quote names its file and line."""

import os
from collections.abc import Iterator

from fr_exporter.model.text import clean
from fr_exporter.model.trace import Frame
from fr_exporter.recorder.logs import endings
from fr_exporter.recorder.logs.attempts import Attempt
from fr_exporter.recorder.logs.events import Error, Fatality, Location, Meaning, Progress, Quote
from fr_exporter.recorder.logs.members import Members

_LEADS = {
    Fatality.UNCAUGHT: "This came first in the log, and is the likelier cause",
    Fatality.OUT_OF_MEMORY: "A process was killed for lack of memory, which is the likelier cause",
    Fatality.ABORT: "Native code ended a process, which is the likelier cause",
    Fatality.PRINTED: "This came earlier in the log; if it was not caught, it is the likelier cause",
}
_ALONE = "The log has this exception, and does not show whether it was caught"
_GUESSED = "This log gives each rank's number in its group alone. They are taken to be ranks of the default group."
_LAGGING = (Progress.NOT_JOINED, Progress.NOT_FINISHED, Progress.MISSED_BARRIER)


class Notes:
    def __init__(self, attempt: Attempt, members: Members, top: str) -> None:
        """Files are named by their paths below the folder `top`."""
        self._attempt, self._members, self._top = attempt, members, top

    def all(self) -> tuple[str, ...]:
        errors, signals = list(self._errors()), list(self._signals())
        known = [*errors, *signals, *self._timeouts(), *self._reports()]
        return (*known, *self._unplaced(bool(errors or signals)), *self._hidden(), *[_GUESSED] * self._members.guessed)

    def place(self, source: Location) -> str:
        name = os.path.relpath(source.path, self._top) if os.path.isabs(source.path) else "stdin"
        return f"{clean(name, 256)}:{source.line}"

    def _errors(self) -> Iterator[str]:
        attempt, waiters = self._attempt, self._members.gave_up
        placed = [error for error in endings.errors_of(attempt) if error.kind in _LEADS]
        own = [error for error in placed if error.meaning is Meaning.OWN]
        # A scheduler reports an out-of-memory kill only as the job ends, however early it was.
        causes = [
            *endings.came_first(attempt, waiters),
            *(error for error in own if error.kind is Fatality.OUT_OF_MEMORY),
        ]
        firsts = {error.kind: error for error in sorted(causes, key=lambda error: error.at or 0.0)[::-1]}
        sure = [firsts[kind] for kind in (Fatality.UNCAUGHT, Fatality.OUT_OF_MEMORY, Fatality.ABORT) if kind in firsts]
        # What may have been caught is shown only where nothing surer is.
        shown = sure[:2] or [error for error in firsts.values() if error.kind is Fatality.PRINTED]
        for error in shown:
            alone = error.kind is Fatality.PRINTED and not (attempt.hung or attempt.gave_up or attempt.stuck)
            yield f"{_ALONE if alone else _LEADS[error.kind]}: {self._error(error)}"
        if not shown:
            lost = [] if attempt.hung or attempt.checks else [e for e in placed if e.meaning is Meaning.LOST_PEER]
            later = [error for error in own if error.rank not in waiters or not attempt.hung]
            yield from (f"The log also has this: {self._error(error)}" for error in (later or lost)[:1])

    def _signals(self) -> Iterator[str]:
        fatal = endings.fatal_signals(self._attempt)
        others = (own for own in endings.signalled(self._attempt) if own.rank not in self._members.gave_up)
        for own in (fatal or [own for own in others if own.signal != endings.ABORT or not self._attempt.hung])[:1]:
            who = f"Local rank {own.number} of one host" if own.rank is None else f"Rank {own.rank}"
            if own.rank is None and own.number in self._attempt.killed:
                who = f"The launcher's task {own.number}"
            hint = ", which is how the kernel ends a process when memory runs out" * (own.signal == "SIGKILL")
            if not fatal:
                hint = ", after the first timeout" if self._attempt.hung else ", as a rank also does that has timed out"
            yield f"{who} died of {own.signal}{hint} ({self.place(own.source)})."

    def _timeouts(self) -> Iterator[str]:
        raised, count = endings.gave_up(self._attempt), self._attempt.gave_up_unmarked
        if None in raised:
            who = (
                f"{count} processes that the log does not name" if count > 1 else "A process that the log does not name"
            )
            yield f"{who} gave up waiting: {self._error(raised[None])}"
        ranked = [error for error in raised.values() if error.rank is not None]
        if ranked:
            more = f", as did {len(ranked) - 1} more" * (len(ranked) > 1)
            yield f"Rank {ranked[0].rank} gave up waiting{more}: {self._error(ranked[0]._replace(rank=None))}"

    def _reports(self) -> Iterator[str]:
        attempt = self._attempt
        lagging = sorted((r for r in attempt.reports.values() if r.progress in _LAGGING), key=lambda r: -len(r.ranks))
        raised = [error.quote.text for error in list(endings.gave_up(attempt).values())[:1]]
        if any("failed to pass monitoredBarrier" in text for text in raised):  # it is quoted already
            lagging = [report for report in lagging if report.progress is not Progress.MISSED_BARRIER]
        for report in lagging[:2]:
            numbers = "" if report in self._members.reports else ", in the numbers of a smaller group"
            yield f"PyTorch's own report says{numbers}: {self._quote(report.quote)}"
        for check in list(attempt.checks.values())[:1]:
            yield f"PyTorch's own check failed: {self._quote(check.quote)}"
        for stuck in list(attempt.stuck.values())[:1]:
            whose = "A watchdog" if stuck.rank is None else f"The watchdog of rank {stuck.rank}"
            yield f"{whose} got stuck: {self._quote(stuck.quote)}"

    def _unplaced(self, explained: bool) -> Iterator[str]:
        """Beside a known failure, only the last such line before it."""
        attempt = self._attempt
        lines = [error for error in endings.errors_of(attempt) if error.kind is Fatality.UNPLACED]
        if attempt.hung or attempt.gave_up or attempt.stuck or attempt.checks or attempt.reports or explained:
            lines = [] if explained else [error for error in lines if attempt.errors[error.rank, error.kind].first][-1:]
        elif attempt.first_unplaced:
            lines = [attempt.first_unplaced, *lines[-1:]]
        for quote in dict.fromkeys(error.quote for error in lines):
            yield f"This line looks like an error, and matches no known failure: {self._quote(quote)}"

    def _hidden(self) -> Iterator[str]:
        if count := max(self._attempt.hidden.values(), default=0):
            waited = max((n for (waits, _), n in self._attempt.hidden.items() if waits), default=0)
            whose = f"{waited} more that timed out" if waited else f"{count} more"
            yield (
                f"Ray printed the lines of some ranks, and hid those of {whose}. They are in worker-*.err below "
                "/tmp/ray/session_latest/logs on each node. Set RAY_DEDUP_LOGS=0 to have them all in the driver's log."
            )

    def _error(self, error: Error) -> str:
        who = "" if error.rank is None else f"rank {error.rank} raised "
        where = f", in {Frame(*error.frame)}" if error.frame else ""
        return f"{self.place(error.quote.source)}: {who}{error.quote.text}{where}"

    def _quote(self, quote: Quote) -> str:
        return f"{self.place(quote.source)}: {quote.text}"
