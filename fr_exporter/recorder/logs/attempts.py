"""Sorts the events of any number of logs into attempts. A log can hold several, and an attempt can have many logs."""

import math
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from fr_exporter.recorder.groups import DEFAULT
from fr_exporter.recorder.logs.lines import Counters, Error, Event, Exit, Failure, Kind, Tag, Timeout

_CLOCK_SLACK = 3.0
_LONGEST_AFTERMATH = 900.0  # from a job's first failure to the end of its last process
_NUMBERED = re.compile(r"(?:attempt|restart)[_-]?([0-9]+)", re.IGNORECASE)


class Sighting(NamedTuple):
    error: Error
    first: bool  # nothing had timed out, been signalled or been told to stop before it, in its log


@dataclass
class Attempt:
    paths: list[str]
    number: str = ""  # where the path has one, as torchrun's log folders do
    timeouts: dict[tuple[int | None, Tag], Timeout] = field(default_factory=dict)  # each rank's first in each group
    counters: dict[tuple[int | None, Tag], Counters] = field(default_factory=dict)
    errors: dict[tuple[int | None, Kind], Sighting] = field(default_factory=dict)  # each rank's last of each kind
    exits: dict[int, Exit] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)  # by launcher
    began: float = math.inf  # the first wait, or else the first line with a time
    fired: float = math.inf  # the first timeout
    ended: float = -math.inf
    many_groups: bool = False  # lines with no global rank give one rank in the group for several processes

    @property
    def hung(self) -> bool:
        return bool(self.timeouts or self.counters)

    def add(self, event: Event) -> None:
        if isinstance(event, Timeout):
            earlier = self.timeouts.setdefault((event.rank, event.tag), event)
            self.many_groups |= event.rank is None and (earlier.work, earlier.ran) != (event.work, event.ran)
            self.fired = min(self.fired, math.inf if event.at is None else event.at)
        elif isinstance(event, Counters):
            self._add_counters(event)
        elif isinstance(event, Failure):
            self.failures.setdefault(event.agent, event)
        elif isinstance(event, Exit):
            self.exits[event.rank] = event
        else:
            known, first = self.errors.get(key := (event.rank, event.kind)), not (self.hung or event.late)
            if first or not (known and known.first):  # of a chain of exceptions, the last ended the rank
                self.errors[key] = Sighting(event, first)
        if isinstance(event, Timeout | Counters | Failure) and event.at is not None:
            self.began = min(self.began, event.at - (event.ran if isinstance(event, Timeout) else 0.0))
            self.ended = max(self.ended, event.at)

    def _add_counters(self, event: Counters) -> None:
        """Up to torch 2.13 the timeout's own line names no group, and the counters that follow it do."""
        self.counters.setdefault((event.rank, event.tag), event)
        nameless = self.timeouts.get(key := (event.rank, Tag("", "", event.tag.own_rank, False)))
        if nameless and nameless.work and nameless.work.sequence == event.failed:
            self.timeouts.setdefault((event.rank, event.tag), self.timeouts.pop(key)._replace(tag=event.tag))

    def is_over_by(self, event: Event) -> bool:
        if isinstance(event, Failure):
            times = [failure.at for failure in self.failures.values() if failure.at is not None]
            again = self.failures.get(event.agent)
            if event.at is None or not times:
                return again is not None and not self.exits  # a launcher that has summed up starts nothing more
            restarted = again is not None and event.at - (again.at or 0.0) > _CLOCK_SLACK
            return restarted or not self.began - _LONGEST_AFTERMATH < event.at < self.ended + 2 * _LONGEST_AFTERMATH
        if not isinstance(event, Timeout | Counters):
            return False
        if event.at is None or self.began > self.ended:
            return isinstance(event, Timeout) and self.contradicts(event)
        if isinstance(event, Counters):
            known = self.counters.get((event.rank, event.tag))
            again_signalled = known is not None and known.failed is None and event.failed is None and known != event
            went_back = known is not None and event.enqueued < known.enqueued and bool(self.failures)
            return again_signalled or went_back or event.at < self.began - _CLOCK_SLACK
        # All the waits of one hang begin before any of them times out, and before a launcher gives up.
        over = min([self.fired, *(f.at for f in self.failures.values() if f.at is not None)]) + _CLOCK_SLACK
        earlier = self.fired < math.inf and event.at < self.began - _CLOCK_SLACK
        return earlier or min(over, self.ended + _LONGEST_AFTERMATH) < event.at - event.ran

    def contradicts(self, event: Timeout) -> bool:
        """A watchdog reports its works in rising order, and none once its process has gone."""
        own = (
            self.timeouts.get((event.rank, tag)) for tag in (event.tag, event.tag._replace(name=DEFAULT, stated=True))
        )
        known = next(filter(None, own), None)
        if known is None or (known.at, known.work, known.ran) == (event.at, event.work, event.ran):
            return False
        if event.rank is None:  # several groups have a rank of that number
            return bool(self.failures)
        return bool(self.failures) or not (event.work and known.work) or event.work.sequence <= known.work.sequence

    def absorb(self, other: "Attempt") -> None:
        self.paths += [path for path in other.paths if path not in self.paths[-1:]]
        self.number = self.number or other.number
        self.many_groups |= other.many_groups or _tell_apart(self, other, unranked=True)
        self.timeouts.update({key: own for key, own in other.timeouts.items() if key not in self.timeouts})
        self.counters.update(other.counters)
        self.errors.update({key: own for key, own in other.errors.items() if key not in self.errors})
        self.exits.update(other.exits)
        self.failures.update({f"{len(self.paths)} {agent}": failure for agent, failure in other.failures.items()})
        self.began, self.fired = min(self.began, other.began), min(self.fired, other.fired)
        self.ended = max(self.ended, other.ended)


def split(events: Iterable[Event], path: str, most: int) -> list[Attempt]:
    """One log's attempts, in its order: the last `most` of them."""
    numbered = _NUMBERED.findall(path)
    attempts = deque([Attempt([path], numbered[-1] if numbered else "")], most)
    # An exception has no time. After a launcher's failure, only what follows shows whether the job was started again.
    held: dict[tuple[int | None, Kind], Error] = {}
    for event in events:
        attempt = attempts[-1]
        if isinstance(event, Error) and attempt.failures:
            held[event.rank, event.kind] = event
            continue
        if isinstance(event, Timeout) and event.repeated:
            if attempt.hung and (event.rank is None or (event.rank, event.tag) in attempt.timeouts):
                continue
        elif attempt.is_over_by(event):
            attempts.append(attempt := Attempt([path], attempt.number))
        for waiting in (*held.values(), event):
            attempt.add(waiting)
        held.clear()
    for error in held.values():
        attempts[-1].add(error)
    return [a for a in attempts if a.hung or a.errors or a.failures or a.exits]


def merge(pieces: Iterable[Attempt], *, always: bool = False) -> list[Attempt]:
    """Oldest first. Pieces with timeouts have the surest times, so the others join those."""
    attempts: list[Attempt] = []
    for piece in sorted(pieces, key=lambda piece: (piece.fired == math.inf, piece.began)):
        distances = [0.0 if always else _distance(attempt, piece) for attempt in attempts]
        if min(distances, default=math.inf) < math.inf:
            attempts[distances.index(min(distances))].absorb(piece)
        else:
            attempts.append(piece)
    return sorted(attempts, key=lambda attempt: (len(attempt.number), attempt.number, attempt.began))


def _tell_apart(one: Attempt, other: Attempt, *, unranked: bool = False) -> bool:
    """Two logs of one attempt are of different ranks, or else say the same of them."""
    timeouts = ((one.timeouts.get(key, own), own) for key, own in other.timeouts.items())
    counters = ((one.counters.get(key, own), own) for key, own in other.counters.items())
    return (
        any((a.rank is None) == unranked and (a.work, a.ran) != (b.work, b.ran) for a, b in timeouts)
        or any((a.rank is None) == unranked and a.completed != b.completed for a, b in counters)
        or any(one.exits.get(rank, own) != own for rank, own in other.exits.items())
    )


def _distance(attempt: Attempt, piece: Attempt) -> float:
    """Infinite where they cannot be one attempt."""
    if attempt.number and piece.number and attempt.number != piece.number:
        return math.inf
    if _tell_apart(attempt, piece):
        return math.inf
    if any(rank is not None and attempt.contradicts(timeout) for (rank, _), timeout in piece.timeouts.items()):
        return math.inf
    crashed = {rank for rank, kind in piece.errors if kind is Kind.UNCAUGHT}
    if not piece.hung and not crashed.isdisjoint(rank for rank, _ in (*attempt.timeouts, *attempt.counters)):
        return math.inf
    same_log = piece.paths[0] in attempt.paths
    if piece.began > piece.ended or attempt.began > attempt.ended:
        return math.inf if same_log else _LONGEST_AFTERMATH
    if max(attempt.fired, piece.fired) < math.inf:
        return 0.0 if max(attempt.began, piece.began) <= min(attempt.fired, piece.fired) + _CLOCK_SLACK else math.inf
    gap = max(attempt.began - piece.ended, piece.began - attempt.ended, 0.0)
    return gap if gap <= (0.0 if same_log else _LONGEST_AFTERMATH) else math.inf
