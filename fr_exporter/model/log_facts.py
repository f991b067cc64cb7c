"""What a job's log says besides each rank's position."""

from typing import NamedTuple


class Named(NamedTuple):
    """Ranks that the log itself points at."""

    ranks: tuple[int, ...]
    reason: str
    hung: bool = True  # the line also shows that the job had stopped


class LogFacts(NamedTuple):
    named: tuple[Named, ...] = ()
    unnamed_waits: int = 0  # processes that timed out, on lines that name no rank or that Ray hid
    first_to_time_out: int | None = None
    timed: bool = True  # it says how long the ranks waited
    newer_failures: int = 0  # in the logs that were read with it
