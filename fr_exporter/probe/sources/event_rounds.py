"""Works out how many works each thread has held at once on the older NCCL backend, from the times of its calls.

The watchdog retires finished works in rounds, so the most are held just before a round. A reading of the counters tells
between which two calls the last round came, and the rounds before it are evenly spaced.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from itertools import chain

WATCHDOG_SECONDS = 0.1  # between its rounds
_MOST_ROUNDS = 100
_MOST_HELD = 4096


class Rounds:
    def __init__(self) -> None:
        self._held: dict[int, list[float]] = {}  # by thread: when it made the calls that are not yet retired
        self._round_at: float | None = None

    def peaks(self, times: Mapping[int, Iterable[float]], unfinished: int, now: float) -> dict[object, int]:
        """Each thread's peak since the last reading. `times` are of its calls since then, in order."""
        held = {thread: [*self._held.get(thread, ()), *times.get(thread, ())] for thread in {*self._held, *times}}
        if not (calls := sorted(chain.from_iterable(held.values()))):
            self._held, self._round_at = {}, None
            return {}
        retired = max(len(calls) - min(unfinished, _MOST_HELD), 0)
        oldest = calls[retired] if retired < len(calls) else math.inf  # of the unfinished calls
        rounds = self._rounds(calls[0], calls[retired - 1] if retired else -math.inf, oldest, now)
        # A work that is retired by now is taken to have gone in the first round after its call.
        spans = list(zip([-math.inf, *(min(at, oldest) for at in rounds[:-1]), oldest], [*rounds, now], strict=True))
        self._held = {thread: rest for thread, own in held.items() if (rest := own[bisect_left(own, oldest) :])}
        return {
            thread: max(bisect_right(own, end) - bisect_left(own, start) for start, end in spans)
            for thread, own in held.items()
        }

    def _rounds(self, first: float, last_retired: float, oldest: float, now: float) -> list[float]:
        """The times of the rounds since the last reading."""
        earliest = max(last_retired, now - WATCHDOG_SECONDS)
        latest = max(min(oldest, now), earliest)  # a GPU that is behind tells nothing, and the earliest adds no works
        last, before = (earliest + latest) / 2, self._round_at
        if before is None:
            before = last - WATCHDOG_SECONDS * max(math.ceil((last - first) / WATCHDOG_SECONDS), 1)
        count = min(max(round((last - before) / WATCHDOG_SECONDS), 1), _MOST_ROUNDS)
        self._round_at = last
        return [before + (last - before) * number / count for number in range(1, count + 1)]
