"""Which steps to trace. Ranks never talk about it, and yet they must trace the same ones."""

import statistics
from collections import deque

from fr_exporter.probe.rank.budget import TRACES_SHARE

WARM_UP_STEPS = 2
_FIRST_TRACED = range(WARM_UP_STEPS + 1, WARM_UP_STEPS + 13)
_SHORTEST_GAP_SECONDS = 2.0  # between traced steps, on average; more would only be work for the exporter
_RANKS_A_SECOND = 3000  # whose traces a hub is asked to read
_BURST_TRACES = 14
_BURST_GAP_SECONDS = 0.25
_BURSTS_SAVED = 8
_SECONDS_TO_EARN_A_BURST = 600.0
_CHANGE = 1.1  # of the step's time
_CHANGE_STEPS, _CHANGE_SECONDS = 3, 1.5  # for which it must last
_GOLDEN = 0.6180339887498949


class Schedule:
    """The training thread asks `traces`. The reporter's thread calls the rest."""

    def __init__(self, world_size: int) -> None:
        self._shortest_gap = max(_SHORTEST_GAP_SECONDS, world_size / _RANKS_A_SECOND)
        self.step_seconds = 0.0  # a recent median; 0 until there is one
        self._trace_seconds = 0.0  # what a traced step costs
        self._rate = 0.0
        self._burst_rate, self._burst_left = 0.0, 0
        self._bursts = float(_BURSTS_SAVED)
        self._recent: deque[float] = deque(maxlen=32)
        self._changed: list[float] = []  # the latest steps, while all of them are off to one side

    def traces(self, step: int) -> bool:
        """A step that is traced at one rate is traced at every higher one, so ranks with different rates still have
        the lowest's steps in common. Multiples of the golden ratio never keep time with a job's own periods."""
        rate = max(self._rate, self._burst_rate if self._burst_left > 0 else 0.0)
        chosen = step in _FIRST_TRACED or (step > WARM_UP_STEPS and step * _GOLDEN % 1 < rate)
        self._burst_left -= chosen
        return chosen

    def note_trace(self, cost: float) -> None:
        self._trace_seconds += (cost - self._trace_seconds) / (4 if self._trace_seconds else 1)

    def note_steps(self, steps: list[float]) -> None:
        """All ranks see a change of the step's time together, and then trace a burst of steps to explain it soon."""
        for seconds in steps:
            self._note_step(seconds)
        if self._recent:
            self.step_seconds = statistics.median(self._recent)
            price = max(_SECONDS_TO_EARN_A_BURST, _BURST_TRACES * self._trace_seconds / TRACES_SHARE)
            self._bursts = min(self._bursts + sum(steps) / price, _BURSTS_SAVED)
            # Also before any trace: where steps are found by their period, the first ones may have passed by then.
            self._rate = self.step_seconds / max(self._trace_seconds / TRACES_SHARE, self._shortest_gap)

    def _note_step(self, seconds: float) -> None:
        level, changed = self.step_seconds, self._changed
        if not level or level / _CHANGE <= seconds <= level * _CHANGE:
            self._recent.extend((*changed, seconds))
            changed.clear()
            return
        if changed and (changed[0] > level) != (seconds > level):
            self._recent.extend(changed)
            changed.clear()
        changed.append(seconds)
        if len(changed) >= _CHANGE_STEPS and sum(changed) >= _CHANGE_SECONDS:
            noise = statistics.median(abs(earlier - level) for earlier in self._recent)
            new_level = statistics.median(changed)
            if abs(new_level - level) > 4 * noise:
                self._recent.clear()
                self.step_seconds = new_level
                self._begin_burst()
            self._recent.extend(changed)
            changed.clear()

    def _begin_burst(self) -> None:
        if self._bursts >= 1:
            self._bursts -= 1
            self._burst_rate, self._burst_left = self.step_seconds / _BURST_GAP_SECONDS, _BURST_TRACES
