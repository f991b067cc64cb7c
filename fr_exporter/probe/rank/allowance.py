"""How much of a step's time the marks may cost.

Time that the marks take while the GPU is behind delays nothing, if the training thread later waits for the GPU anyway.
So such time is paid from the waits that have been seen, and only the rest counts against the allowance.

A hung GPU is named only if every rank has marks. So a job has all of them or none, and ranks that have run out try
again at the same moments by the clock.
"""

from fr_exporter.probe.rank.budget import MARKS_SHARE, TRIES_SHARE

_MOST_SAVED = 0.1  # seconds that may be spent at once, as on the broadcasts with which a job begins
_FIRST_TRY_PERIOD, _LONGEST_TRY_PERIOD = 20.0, 80.0
_A_TRY = _LONGEST_TRY_PERIOD * TRIES_SHARE
_MOST_A_CALL = 100e-6  # a call that took longer was waiting for the GPU's queue or the GIL, as the job would have
_BUSY, _MOST_BUSY = 0.003, 0.01  # seconds by which the latest calls have exceeded their share
_MOST_SLACK = 2.0
_UNSEEN_SLACK = 0.1  # waits are sampled, so this much may have been missed
_QUEUE_CALLS = 1024  # a GPU that stays behind for so many has a full queue, which holds the training thread up


class Allowance:
    """The job's threads and the probe's use it without a lock. An update that is lost is a few microseconds."""

    def __init__(self, now: float) -> None:
        self.overdrawn = False
        self.is_short = False  # only then is it worth finding out whether the GPU is behind
        self._left, self._excess = _MOST_SAVED, 0.0
        self._called_at = now
        self._slack = 0.0  # the waits for the GPU, less the time that was spent while the GPU was behind
        self._calls_behind = 0  # in a row
        self._renewed_at = now - _LONGEST_TRY_PERIOD
        self._try_period = _FIRST_TRY_PERIOD
        self._try_at: float | None = None  # by the wall clock

    @property
    def needs_waits(self) -> bool:
        """Whether to look for the training thread's waits."""
        return self.is_short and not self.overdrawn and self._slack < _MOST_SLACK / 2

    def spend_on_calls(self, calls: int, seconds_each: float, now: float, gpu_is_behind: bool) -> None:
        seconds = calls * min(seconds_each, _MOST_A_CALL)
        earned, self._called_at = (now - self._called_at) * MARKS_SHARE, now
        self._left = min(self._left + earned, _MOST_SAVED)
        self._excess = min(max(self._excess - earned, 0.0) + seconds, _MOST_BUSY)
        self._calls_behind = self._calls_behind + calls if gpu_is_behind else 0
        self.spend(seconds, gpu_is_behind)
        self.is_short = self._excess > _BUSY and (gpu_is_behind or self._left < _MOST_SAVED / 2)

    def spend(self, seconds: float, gpu_is_behind: bool) -> None:
        if gpu_is_behind and self.is_short:
            if self._calls_behind < _QUEUE_CALLS:
                self._slack -= seconds
            return
        if self._slack < -_UNSEEN_SLACK:
            seconds, self._slack = seconds - self._slack, 0.0
        self._left -= seconds
        if self._left < 0:
            self.overdrawn = True

    def waited_for_the_gpu(self, seconds: float) -> None:
        self._slack = min(self._slack + seconds, _MOST_SLACK)

    def next_try(self, wall: float) -> float:
        """When to try marks again, once it is overdrawn. That is later after each try that has failed."""
        if self._try_at is None:
            failed = self._called_at - self._renewed_at < _LONGEST_TRY_PERIOD
            period = self._try_period = min(2 * self._try_period, _LONGEST_TRY_PERIOD) if failed else _FIRST_TRY_PERIOD
            debt = max(-self._left, 0.0) / (TRIES_SHARE if failed else MARKS_SHARE)
            self._try_at = ((wall + debt + period / 4) // period + 1) * period
        return self._try_at

    def renew(self, now: float) -> None:
        self.overdrawn, self._try_at = False, None
        self._left, self._calls_behind = _A_TRY, 0
        self._called_at = self._renewed_at = now
