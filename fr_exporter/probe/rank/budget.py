"""Gives each part of the probe its share of the time, and decides when a sample is affordable.

A sample holds the GIL while it copies the recorder's ring.
"""

import math

# Each is the most that a part may take, as a share of the time. No job takes all of them in full.
COUNTERS_SHARE = 0.001  # they come with every group's member list, which is long in a large job
SAMPLES_SHARE = 0.0005  # for the periodic ones, and as much again for those of a rank that stands still
TRACES_SHARE = 0.0005
MARKS_SHARE = 0.0015
TRIES_SHARE = 0.0002  # in place of that, in a job that cannot afford its marks

MOST_ENTRIES_ON_A_STALL = 50_000
MOST_ENTRIES_WHILE_RUNNING = 25_000
_SHORTEST_PERIOD = 4.0
_FIXED_SECONDS = 0.001
_FIRST_GUESS_PER_ENTRY = 10e-6
_CREDIT_SECONDS = 0.5
_IN_DEBT, _DEEP_IN_DEBT = 8.0, 60.0  # seconds without progress before a sample. The first is in time for the verdict
_FEW_ENTRIES = 4096  # so many are always sampled in time, since most causes cannot be named without a sample
_ON_A_DEVICE = 1.1  # nccl2 notices a completion up to a second late


class Budget:
    def __init__(self, now: float) -> None:
        self._per_entry = _FIRST_GUESS_PER_ENTRY
        self._credit = _CREDIT_SECONDS
        self._credited_at = now

    def cost(self, entries: int) -> float:
        return _FIXED_SECONDS + entries * self._per_entry

    def next_instant(self, entries: int, wall: float) -> float:
        """The time of the next sample. It is a multiple of a power of two, so that all ranks pause at once and not in
        turn."""
        period = 2.0 ** math.ceil(math.log2(max(self.cost(entries) / SAMPLES_SHARE, _SHORTEST_PERIOD)))
        return (wall // period + 1) * period

    def stall_delay(self, entries: int, on_device: bool, now: float) -> float:
        """How long without progress before a sample. A job whose every step is that long runs out of credit."""
        if entries > MOST_ENTRIES_ON_A_STALL:
            return math.inf
        self._credit = min(self._credit + (now - self._credited_at) * SAMPLES_SHARE, _CREDIT_SECONDS)
        self._credited_at = now
        if self._credit < -_CREDIT_SECONDS and entries > _FEW_ENTRIES:
            return _DEEP_IN_DEBT
        if self._credit < 0:
            return _IN_DEBT
        return _ON_A_DEVICE if on_device else 0.6

    def affords_frames(self, idle: float) -> bool:
        """Deep stacks make a sample several times as dear."""
        return self._credit >= -_CREDIT_SECONDS or idle >= _DEEP_IN_DEBT

    def spend(self, entries: int, seconds: float, *, on_a_stall: bool) -> None:
        if entries >= 500:
            self._per_entry = max((seconds - _FIXED_SECONDS) / entries, _FIRST_GUESS_PER_ENTRY / 2)
        if on_a_stall:
            self._credit = max(self._credit - seconds, -2 * _CREDIT_SECONDS)
