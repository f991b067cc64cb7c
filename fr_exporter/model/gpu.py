"""The types for what the probe's marks show of a GPU's queue."""

from enum import Enum
from typing import NamedTuple

REPLAY = "replay"


class Queue(Enum):
    """Where the GPU of a rank that stands still is."""

    CLEAR = "clear"  # it has no collective to run, and is idle or getting through other work
    INSIDE = "inside"  # it has reached the oldest unfinished collective, send, receive or replay
    BEFORE = "before"  # it has not, and nothing recorded is ahead of that one
    STUCK = "stuck"  # it has no collective to run, and does not get through its other work
    UNKNOWN = "unknown"


class Gpu(NamedTuple):
    queue: Queue
    since: float = 0.0  # how long the rank had been idle when that became so
    blind: str = ""  # why the queue is unknown, and what would show it

    @property
    def is_behind(self) -> bool:
        return self.queue in (Queue.BEFORE, Queue.STUCK)
