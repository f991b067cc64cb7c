"""Joins the attempts of several log files where they are one attempt of one job, and orders them by time."""

import datetime
import math
import re
import time
from collections.abc import Iterable, Sequence

from fr_exporter.recorder.logs.attempts import CLOCK_SLACK, LONGEST_AFTERMATH, Attempt
from fr_exporter.recorder.logs.events import Fatality, Meaning
from fr_exporter.recorder.logs.fields import DAY, days_apart

_SAME_MOMENT = 60.0  # seconds between the failures in two files, where only their times say that they are one job's
_LONGEST_FILE_GAP = DAY / 2  # between the last writes to the files of one attempt


def merge(pieces: Iterable[Attempt], *, always: bool = False) -> list[Attempt]:
    """Oldest first. Pieces with timeouts have the surest times, so the others join those."""
    attempts: list[Attempt] = []
    others: list[Attempt] = []  # have only error lines that match no known failure, and are shown together
    for piece in sorted(pieces, key=lambda own: (own.fired == math.inf, own.began, not own.hung, not own.failed)):
        distances = [0.0 if always else _distance(attempt, piece) for attempt in attempts]
        if min(distances, default=math.inf) < math.inf:
            _absorb(attempts[distances.index(min(distances))], piece)
        elif not piece.failed and others:
            _absorb(others[0], piece)
        else:
            (attempts if piece.failed else others).append(piece)
    for attempt in attempts:
        attempt.name_groups()
    return [*others, *_oldest_first(attempts)]


def _oldest_first(attempts: Sequence[Attempt]) -> list[Attempt]:
    """By the surest measure that all of them have. Files that were copied together have lost their times."""
    if all(attempt.timed or attempt.near is not None for attempt in attempts):
        return sorted(attempts, key=lambda attempt: (_date(attempt), _numbers(attempt.number)))
    names = {id(own): (_numbers(_job_id(own) or own.paths[0]), _numbers(own.number), own.began) for own in attempts}
    if all(map(_job_id, attempts)):
        return sorted(attempts, key=lambda attempt: names[id(attempt)])
    newest = max(attempt.modified for attempt in attempts)
    return sorted(attempts, key=lambda own: (-((newest - own.modified) // _SAME_MOMENT), own.hung, names[id(own)]))


def _date(attempt: Attempt) -> tuple[int, float]:
    """A line's time has no year. It is the latest that is not after the file was written."""
    seconds = attempt.began if attempt.timed else attempt.near or 0.0
    written = datetime.datetime.fromtimestamp((attempt.modified or time.time()) + 2 * DAY)
    into_the_year = (written.replace(year=2000) - datetime.datetime(2000, 1, 1)).total_seconds()
    return written.year - (seconds > into_the_year), seconds


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]{1,20}", text)]


def _job_id(attempt: Attempt) -> str:
    return max(origin.job_id for origin in attempt.origins) or attempt.job_id


def _distance(attempt: Attempt, piece: Attempt) -> float:
    """Infinite where they cannot be one attempt."""
    if _names_differ(attempt, piece) or _ranks_differ(attempt, piece):
        return math.inf
    same_log = piece.paths[0] in attempt.paths
    alike = any(own.may_share_a_job(other) for own in attempt.origins for other in piece.origins)
    alike = alike or (bool(piece.job_id) and piece.job_id == attempt.job_id)
    if not (piece.timed and attempt.timed):
        written_apart = abs(attempt.modified - piece.modified) if attempt.modified and piece.modified else 0.0
        logged_apart = days_apart(piece.near, attempt.ended if attempt.timed else attempt.near)
        # Timeouts with no time are of one hang if they are of one collective, whatever the files are called.
        together = alike or not _collectives(attempt).isdisjoint(_collectives(piece))
        apart = same_log or not together or logged_apart or written_apart > _LONGEST_FILE_GAP
        return math.inf if apart else LONGEST_AFTERMATH + written_apart // _SAME_MOMENT
    if max(attempt.fired, piece.fired) < math.inf:
        return 0.0 if max(attempt.began, piece.began) <= min(attempt.fired, piece.fired) + CLOCK_SLACK else math.inf
    gap = max(attempt.began - piece.ended, piece.began - attempt.ended, 0.0)
    return gap if gap <= (0.0 if same_log else LONGEST_AFTERMATH if alike else _SAME_MOMENT) else math.inf


def _collectives(attempt: Attempt) -> set[tuple[int, float | None]]:
    return {(own.work.sequence, own.work.timeout) for own in attempt.timeouts.values() if own.work}


def _names_differ(one: Attempt, other: Attempt) -> bool:
    in_names = (max(origin.job_id for origin in attempt.origins) for attempt in (one, other))
    pairs = (tuple(in_names), (one.job_id, other.job_id), (one.number, other.number))
    return any(a and b and a != b for a, b in pairs)


def _ranks_differ(attempt: Attempt, piece: Attempt) -> bool:
    if _disagree(attempt, piece):
        return True
    if any(rank is not None and attempt.contradicts(timeout) for (rank, _), timeout in piece.timeouts.items()):
        return True
    errors = (logged.error for logged in piece.errors.values())
    crashed = {error.rank for error in errors if error.kind is Fatality.UNCAUGHT and error.meaning is Meaning.OWN} - {
        None
    }
    return (
        bool(crashed) and not piece.hung and any(rank in crashed for rank, _ in (*attempt.timeouts, *attempt.counters))
    )


def _disagree(one: Attempt, other: Attempt, *, unranked: bool = False) -> bool:
    """Two logs of one attempt are of different ranks, or else say the same of them."""
    timeouts = ((one.timeouts.get(key, own), own) for key, own in other.timeouts.items())
    counters = ((one.counters.get(key, own), own) for key, own in other.counters.items())
    exits = ((one.exits.get(rank, own), own) for rank, own in other.exits.items())
    return (
        any((a.rank is None) == unranked and (a.work, a.ran) != (b.work, b.ran) for a, b in timeouts)
        or any((a.rank is None) == unranked and a.completed != b.completed for a, b in counters)
        or any(a.process != b.process for a, b in exits)
    )


def _absorb(attempt: Attempt, piece: Attempt) -> None:
    attempt.paths += [path for path in piece.paths if path not in attempt.paths[-1:]]
    attempt.origins |= piece.origins
    attempt.modified, attempt.job_id = max(attempt.modified, piece.modified), attempt.job_id or piece.job_id
    attempt.many_groups |= piece.many_groups or _disagree(attempt, piece, unranked=True)
    for name in ("timeouts", "counters", "stuck", "reports", "checks", "errors", "gave_up", "exits", "killed"):
        known = getattr(attempt, name)
        known.update({key: own for key, own in getattr(piece, name).items() if key not in known})
    attempt.waited |= piece.waited
    attempt.hidden |= piece.hidden
    attempt.gave_up_unmarked += piece.gave_up_unmarked
    attempt.first_unplaced = attempt.first_unplaced or piece.first_unplaced
    attempt.failures |= {f"{len(attempt.paths)} {agent}": failure for agent, failure in piece.failures.items()}
    attempt.began, attempt.fired = min(attempt.began, piece.began), min(attempt.fired, piece.fired)
    attempt.ended, attempt.near = max(attempt.ended, piece.ended), attempt.near or piece.near
