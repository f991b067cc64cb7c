"""Sorts the ranks of an attempt by how they ended: by themselves, after a wait, or because a peer had gone."""

import math
from collections.abc import Collection
from typing import NamedTuple

from fr_exporter.model.rank import Ending
from fr_exporter.recorder.logs.attempts import CLOCK_SLACK, Attempt
from fr_exporter.recorder.logs.builders import signal_name
from fr_exporter.recorder.logs.events import EndedWorker, Error, Fatality, Location, Meaning, Progress
from fr_exporter.recorder.logs.fields import days_apart

# A launcher, a scheduler or a user stops a job with these. A watchdog that has timed out ends its rank with SIGABRT.
_NO_FAULT = ("", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
ABORT = "SIGABRT"


class Death(NamedTuple):
    how: Ending
    detail: str
    source: Location
    at: float | None = None


class Signalled(NamedTuple):
    """The first process that a launcher lost, where a signal ended it."""

    rank: int | None  # None where only its number on its host, or among a launcher's tasks, is known
    number: int
    signal: str
    source: Location
    at: float | None = None


def errors_of(attempt: Attempt) -> list[Error]:
    """Without those that were caught days before the failure. A kernel that has timed out ends with a trap."""
    timed_out = any(kind is Fatality.KERNEL_TIMEOUT for _, kind in attempt.errors)
    errors = [logged.error for logged in attempt.errors.values()]
    ended = attempt.ended if attempt.timed else None
    errors = [error for error in errors if error.kind is Fatality.UNCAUGHT or not days_apart(error.near, ended)]
    trap = Meaning.GAVE_UP if timed_out else Meaning.OWN
    return [error._replace(meaning=trap) if error.meaning is Meaning.TRAP else error for error in errors]


def gave_up(attempt: Attempt) -> dict[int | None, Error]:
    """Ranks whose wait ended in some library's timeout. One that caught it and crashed later is not among them."""
    errors = errors_of(attempt)
    crashed = {error.rank for error in errors if error.kind is Fatality.UNCAUGHT and error.meaning is Meaning.OWN}
    raised = {r: e for r, e in attempt.gave_up.items() if e.kind is Fatality.UNCAUGHT or r not in crashed - {None}}
    found = {e.rank: e for e in errors if e.meaning is Meaning.GAVE_UP and e.rank not in crashed - {None}} | raised
    if None in found and all(error.meaning is not Meaning.OWN for error in errors if error.kind is Fatality.PRINTED):
        # Where no other exception was printed, each rank that torchrun lists with the status 1 raised that timeout.
        marked = {error.rank for error in errors}
        failed = (row.rank for row in attempt.exits.values() if row.process.status == 1 and row.rank not in marked)
        found |= dict.fromkeys(failed, found[None])
    return found


def lost_a_peer(attempt: Attempt) -> set[int]:
    errors = (error for error in errors_of(attempt) if error.kind is Fatality.UNCAUGHT)
    return {error.rank for error in errors if error.rank is not None and error.meaning is Meaning.LOST_PEER}


def went_first(attempt: Attempt, waiters: Collection[int]) -> dict[int, Death]:
    """Ranks that ended by themselves before anything timed out. A log's order does not rank them."""
    crashes = (error for error in came_first(attempt, waiters) if error.kind is Fatality.UNCAUGHT)
    crashed = {e.rank: Death(Ending.CRASHED, e.quote.text, e.quote.source, e.at) for e in crashes if e.rank is not None}
    victims = {*waiters, *lost_a_peer(attempt)}
    killed = [own for own in fatal_signals(attempt) if own.rank not in victims]
    return crashed or {s.rank: Death(Ending.VANISHED, s.signal, s.source, s.at) for s in killed if s.rank is not None}


def came_first(attempt: Attempt, waiters: Collection[int]) -> list[Error]:
    """Errors of a rank's own from before the first timeout, by their times or else by their place in the log."""
    killed = {own.rank for own in fatal_signals(attempt)}
    # A rank's own log cannot show that its launcher was stopping it, because another rank had been killed.
    stopped = attempt.exits.keys() - killed if killed else set()

    def is_first(error: Error) -> bool:
        if error.at is not None and attempt.fired < math.inf:
            return error.at < attempt.fired
        return attempt.errors[error.rank, error.kind].first

    errors = (error for error in errors_of(attempt) if error.meaning is Meaning.OWN and is_first(error))
    return [error for error in errors if error.rank not in stopped and error.rank not in waiters]


def signalled(attempt: Attempt) -> list[Signalled]:
    rows = {row.process: row for row in attempt.exits.values()}
    firsts: dict[EndedWorker, tuple[Location, float | None]] = {
        own: (row.source, None) for own, row in rows.items() if row.first
    }
    firsts |= {failure.process: (failure.source, failure.at) for failure in attempt.failures.values()}
    found = [
        Signalled(
            rows[process].rank if process in rows else None, process.local_rank, signal_name(process.status), *where
        )
        for process, where in firsts.items()
    ]
    # Under torchrun, a task of srun's or mpirun's is a whole host.
    found += [
        Signalled(k.number if k.is_rank or not firsts else None, k.number, k.signal, k.source)
        for k in attempt.killed.values()
    ]
    return [own for own in found if own.signal not in _NO_FAULT]


def fatal_signals(attempt: Attempt) -> list[Signalled]:
    """Those from before any watchdog's timeout."""
    in_order = {killed.source for killed in attempt.killed.values()}
    early = (
        own
        for own in signalled(attempt)
        if not attempt.hung or own.source in in_order or (own.at is not None and own.at < attempt.fired < math.inf)
    )
    return [own for own in early if own.signal != ABORT or _aborted_by_itself(attempt, own)]


def _aborted_by_itself(attempt: Attempt, aborted: Signalled) -> bool:
    """The log may lack the lines of a timeout, so it takes more than their absence to rule out the watchdog."""
    if attempt.hung:  # its peers had only just begun to wait
        halfway = (attempt.began + attempt.fired) / 2
        return aborted.at is not None and aborted.at < halfway - CLOCK_SLACK
    missed = (report.ranks for report in attempt.reports.values() if report.progress is Progress.MISSED_BARRIER)
    explained = any(error.kind is Fatality.ABORT and error.meaning is Meaning.OWN for error in errors_of(attempt))
    return not attempt.stuck and (explained or any(aborted.rank in ranks for ranks in missed))
