"""Collects the events of one attempt of a job, and splits a log that holds several."""

import math
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from fr_exporter.recorder.logs.events import (
    Error,
    Event,
    Exit,
    FailedCheck,
    Failure,
    Fatality,
    Hidden,
    JobId,
    Killed,
    LoggedCounters,
    Meaning,
    Progress,
    Report,
    StuckWatchdog,
    Tag,
    Timeout,
    Waited,
)
from fr_exporter.recorder.logs.fields import days_apart
from fr_exporter.recorder.logs.origin import LogOrigin, origin_of

CLOCK_SLACK = 3.0
LONGEST_AFTERMATH = 900.0  # from a job's first failure to the end of its last process
_MOST_HELD = 1 << 16


class LoggedError(NamedTuple):
    error: Error
    first: bool  # nothing had timed out, been signalled or been told to stop before it, in its log


@dataclass
class Attempt:
    paths: list[str]
    origins: set[LogOrigin]
    modified: float = 0.0  # its newest file's time; 0 where there is none
    job_id: str = ""  # as a line states it
    timeouts: dict[tuple[int | None, Tag], Timeout] = field(default_factory=dict)  # each rank's first in each group
    counters: dict[tuple[int | None, Tag], LoggedCounters] = field(default_factory=dict)
    waited: set[int] = field(default_factory=set)  # by a line that follows a timeout
    stuck: dict[tuple[int | None, Tag | None], StuckWatchdog] = field(default_factory=dict)
    reports: dict[tuple[Progress, tuple[int, ...]], Report] = field(default_factory=dict)
    checks: dict[tuple[int | None, int], FailedCheck] = field(default_factory=dict)
    errors: dict[tuple[int | None, Fatality], LoggedError] = field(
        default_factory=dict
    )  # each rank's last of each kind
    gave_up: dict[int | None, Error] = field(default_factory=dict)  # each rank's first
    gave_up_unmarked: int = 0  # processes, whose lines name no rank
    first_unplaced: Error | None = None
    hidden: Counter[tuple[bool, str]] = field(default_factory=Counter)  # by Ray
    exits: dict[int, Exit] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)  # by launcher
    killed: dict[int, Killed] = field(default_factory=dict)  # before any timeout
    began: float = math.inf  # the first wait, or else the first line with a time
    fired: float = math.inf  # the first timeout
    ended: float = -math.inf
    near: float | None = None  # the time beside its last exception
    crashed_near: float | None = None  # and beside the last that was not caught
    many_groups: bool = False  # lines with no global rank give one rank in the group for several processes

    @property
    def hung(self) -> bool:
        """A watchdog has spoken."""
        return bool(self.timeouts or self.counters or self.waited)

    @property
    def timed(self) -> bool:
        return self.began <= self.ended

    @property
    def failed(self) -> bool:
        """It has more than error lines that match no known failure."""
        known = (self.hung, self.stuck, self.reports, self.checks, self.exits, self.failures, self.killed)
        return any(known) or any(kind is not Fatality.UNPLACED for _, kind in self.errors)

    @property
    def number(self) -> str:
        return max(origin.attempt for origin in self.origins)

    def add(self, event: Event) -> None:
        match event:
            case Timeout():
                earlier = self.timeouts.setdefault((event.rank, event.tag), event)
                self.many_groups |= event.rank is None and (earlier.work, earlier.ran) != (event.work, event.ran)
                self.fired = min(self.fired, math.inf if event.at is None else event.at)
            case LoggedCounters():
                self.counters.setdefault((event.rank, event.tag), event)
            case Waited():
                self.waited.add(event.rank)
            case StuckWatchdog():
                self.stuck.setdefault((event.rank, event.tag), event)
            case Report():
                self.reports.setdefault((event.progress, event.ranks), event)
            case FailedCheck():
                self.checks.setdefault((event.rank, event.own.own_rank), event)
            case Error():
                self._add_error(event)
            case Failure():
                self.failures.setdefault(event.agent, event)
            case Exit():
                self.exits[event.rank] = event
            case Killed() if not self.hung:
                self.killed.setdefault(event.number, event)
            case Hidden():
                self.hidden[event.waited, event.pattern] += event.lines
            case JobId():
                self.job_id = event.value
        if (at := _time(event)) is not None:
            self.began = min(self.began, at - (event.waited if isinstance(event, Timeout) else 0.0))
            self.ended = max(self.ended, at)

    def _add_error(self, error: Error) -> None:
        known = self.errors.get(key := (error.rank, error.kind))
        others_gave_up = any(own.kind is Fatality.UNCAUGHT and rank != error.rank for rank, own in self.gave_up.items())
        first = not (self.hung or error.late or others_gave_up)
        repeated = known is not None and known.error.at is not None and error.kind is Fatality.UNCAUGHT
        if not repeated and (first or not (known and known.first)):  # of a chain of exceptions, the last ended the rank
            self.errors[key] = LoggedError(error, first)
        if error.kind is Fatality.UNPLACED:
            self.first_unplaced = self.first_unplaced or error
            return
        self.near = self.near if error.near is None else error.near
        self.crashed_near = error.near if error.kind is Fatality.UNCAUGHT else self.crashed_near
        if error.meaning is Meaning.GAVE_UP and error.kind is not Fatality.KERNEL_TIMEOUT:
            if error.rank not in self.gave_up or self.gave_up[error.rank].kind is not Fatality.UNCAUGHT:
                self.gave_up[error.rank] = error
            self.gave_up_unmarked += error.rank is None and error.whole_stack

    def is_over_by(self, event: Event) -> bool:
        if isinstance(event, JobId):
            return self.job_id not in ("", event.value)
        crash = event if isinstance(event, Error) and event.kind is Fatality.UNCAUGHT else None
        at = _time(event)
        roughly = crash.near if crash and at is None else at
        if days_apart(roughly, self.ended if self.timed else self.crashed_near):
            return True
        if isinstance(event, Failure):
            times = [failure.at for failure in self.failures.values() if failure.at is not None]
            again = self.failures.get(event.agent)
            if event.at is None or not times:
                return again is not None and not self.exits  # a launcher that has summed up starts nothing more
            restarted = again is not None and event.at - (again.at or 0.0) > CLOCK_SLACK
            return restarted or not self.began - LONGEST_AFTERMATH < event.at < self.ended + 2 * LONGEST_AFTERMATH
        if at is None or not self.timed:
            return isinstance(event, Timeout) and self.contradicts(event)
        if isinstance(event, LoggedCounters):
            known = self.counters.get((event.rank, event.tag))
            again_signalled = known is not None and known.failed is None and event.failed is None and known != event
            went_back = known is not None and (event.enqueued or math.inf) < (known.enqueued or 0)
            return again_signalled or (went_back and bool(self.failures)) or at < self.began - CLOCK_SLACK
        if not isinstance(event, Timeout):
            return not self.began - LONGEST_AFTERMATH < at < self.ended + 2 * LONGEST_AFTERMATH
        # All the waits of one hang begin before any of them times out, and before a launcher gives up.
        over = min([self.fired, *(f.at for f in self.failures.values() if f.at is not None)]) + CLOCK_SLACK
        earlier = self.fired < math.inf and at < self.began - CLOCK_SLACK
        return earlier or min(over, self.ended + LONGEST_AFTERMATH) < at - event.waited

    def contradicts(self, event: Timeout) -> bool:
        """A watchdog reports its works in rising order, and none once its process has gone."""
        known = self.timeouts.get((event.rank, event.tag))
        if known is None or (known.at, known.work, known.ran) == (event.at, event.work, event.ran):
            return False
        if event.rank is None:  # several groups have a rank of that number
            return bool(self.failures)
        if not self.failures and not (known.ran and event.ran):  # a cut line
            return False
        return bool(self.failures) or not (event.work and known.work) or event.work.sequence <= known.work.sequence

    def name_groups(self) -> None:
        """Up to torch 2.13 a timeout's own line names no group, and the counters that go with it do."""
        for (rank, tag), counters in self.counters.items():
            nameless = self.timeouts.get(key := (rank, Tag("", "", tag.own_rank, False)))
            same = nameless and nameless.work and counters.failed and nameless.work.sequence in (0, counters.failed)
            if tag.name and same:
                self.timeouts.setdefault((rank, tag), self.timeouts.pop(key)._replace(tag=tag))


def split(events: Iterable[Event], path: str, modified: float, most: int) -> list[Attempt]:
    """One log's attempts, in its order: the last `most` of them."""
    origin = origin_of(path)
    attempts = deque([Attempt([path], {origin}, modified)], most)
    # Most lines have no time. After a launcher's failure, only what follows shows whether the job was started again.
    held: deque[Event] = deque(maxlen=_MOST_HELD)
    for event in events:
        attempt = attempts[-1]
        if attempt.failures and isinstance(event, Error | Report | FailedCheck | Killed):
            held.append(event)
            continue
        if isinstance(event, Timeout) and event.repeated:
            if _is_known(attempt, event):
                continue
        elif attempt.is_over_by(event):
            attempts.append(attempt := Attempt([path], {origin}, modified))
        while held:
            attempt.add(held.popleft())
        attempt.add(event)
    for event in held:
        if attempts[-1].is_over_by(event):
            attempts.append(Attempt([path], {origin}, modified))
        attempts[-1].add(event)
    return [attempt for attempt in attempts if attempt.failed or attempt.errors]


def _is_known(attempt: Attempt, repeated: Timeout) -> bool:
    if repeated.rank is None:
        ranked = any(rank is not None for rank, _ in attempt.timeouts)
        return ranked or (None, repeated.tag) in attempt.timeouts or (bool(attempt.timeouts) and not repeated.ran)
    return (repeated.rank, repeated.tag) in attempt.timeouts


def _time(event: Event) -> float | None:
    return event.at if isinstance(event, Timeout | LoggedCounters | Failure | StuckWatchdog | Error) else None
