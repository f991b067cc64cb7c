"""Finds the steps of a job whose optimizer cannot be seen, from the period of its sequence of calls."""

from collections.abc import Hashable

_FIRST_LOOK = 8
_MOST_CALLS = 16384
_REPEATS = 3
_SHORTEST_SECONDS = 2.0  # for which the sequence must have repeated, or an inner loop would pass for the steps
_MOST_CALLS_A_SECOND = 500  # counting more would cost over 0.1% of the time


class Period:
    """Ranks that make the same calls number their steps alike, whenever each of them finds the period."""

    def __init__(self) -> None:
        self.length = 0  # in calls; 0 until it is known
        self.gave_up = False
        self._calls = 0
        self._sequence: list[int] = []
        self._times: list[float] = []
        self._look_at = _FIRST_LOOK

    def count(self) -> int | None:
        """For a call, once `length` is known. Returns the number of the step that it ends, if it ends one."""
        self._calls += 1
        step, into_it = divmod(self._calls, self.length)
        return None if into_it else step

    def learn(self, call: Hashable, now: float) -> None:
        """For a call, until then."""
        self._calls += 1
        self._sequence.append(hash(call))
        self._times.append(now)
        if self._calls < self._look_at:
            return
        self._look_at += max(self._look_at // 4, 1)
        length, covered = _period_of_the_end(self._sequence)
        if length and (seconds := now - self._times[-covered]) >= _SHORTEST_SECONDS:
            self.gave_up = covered / seconds > _MOST_CALLS_A_SECOND
            self.length = 0 if self.gave_up else length
        self.gave_up |= not self.length and self._look_at > _MOST_CALLS
        if self.length or self.gave_up:
            self._sequence, self._times = [], []


def _period_of_the_end(sequence: list[int]) -> tuple[int, int]:
    """The shortest period of the longest ending that repeats often enough, and that ending's length. This is the
    Knuth-Morris-Pratt failure function of the reversed sequence."""
    backwards = sequence[::-1]
    borders, found = [0], (0, 0)
    for index in range(1, len(backwards)):
        border = borders[-1]
        while border and backwards[index] != backwards[border]:
            border = borders[border - 1]
        borders.append(border := border + (backwards[index] == backwards[border]))
        if (index + 1) >= _REPEATS * (index + 1 - border):
            found = (index + 1 - border, index + 1)
    return found
