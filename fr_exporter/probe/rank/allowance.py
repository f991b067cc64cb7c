"""How much of a step's time the marks may cost.

Time that the hook spends while the GPU is behind delays nothing, if the training thread later waits for the GPU anyway.
So such time is paid from the waits that have been seen, and only the rest counts against the allowance.
"""

SHARE = 0.002  # the thread that reads the marks takes the GIL too, and both must fit in 0.3% of a step
_BURST_SECONDS = 50.0  # of allowance that may be spent at once, as on the broadcasts with which a job begins
_REST_SECONDS = 10.0  # of allowance to save up before marking again, so that marks come in long runs
_MOST_A_CALL = 100e-6  # a call that took longer was waiting for the GPU's queue or the GIL, as the job would have
_READING_SECONDS = 3e-6  # for which the reader holds the GIL for each mark, which adds up only in a busy job
_MOST_SLACK = 2.0
_UNSEEN_SLACK = 0.1  # waits are sampled, so this much may have been missed
_QUEUE_SECONDS = 5.0  # a GPU that stays behind for this long has a full queue, which holds the training thread up
_LONGEST_ABSENCE = 600.0


class Allowance:
    def __init__(self, now: float) -> None:
        self.resting = False  # there is nothing left for marks
        self.overdrawn = False  # even calls that leave no mark cost too much
        self._spent_until = now - _BURST_SECONDS
        self._slack = 0.0  # the waits for the GPU, less the time that was spent while the GPU was behind
        self._caught_up_at = self._behind_at = self._renewed_at = self._absent_until = now
        self._absence = 0.0

    def is_short(self, now: float) -> bool:
        """Only then is it worth finding out whether the GPU is behind."""
        return self._spent_until > now - _BURST_SECONDS / 2 or self._slack < 0

    def spend(self, seconds: float, now: float, *, gpu_is_behind: bool = False) -> None:
        seconds = min(seconds, _MOST_A_CALL)
        if gpu_is_behind:
            self._slack, self._behind_at = self._slack - seconds - _READING_SECONDS, now
            return
        if self._behind_at - self._caught_up_at > _QUEUE_SECONDS:
            self._slack = max(self._slack, 0.0)
        elif self._slack < -_UNSEEN_SLACK:
            seconds, self._slack = seconds - self._slack, 0.0
        self._caught_up_at = now
        until = self._spent_until = max(self._spent_until, now - _BURST_SECONDS) + seconds / SHARE
        if until > now:
            self.resting = True
            if until > now + _REST_SECONDS and not self.overdrawn:
                self._overdraw(now)
        elif until < now - _REST_SECONDS:
            self.resting = False

    def waited_for_the_gpu(self, seconds: float) -> None:
        self._slack = min(self._slack + seconds, _MOST_SLACK)

    def may_renew(self, now: float) -> bool:
        return now >= self._absent_until and self._spent_until < now - _REST_SECONDS

    def renew(self, now: float) -> None:
        self.resting = self.overdrawn = False
        self._renewed_at = self._caught_up_at = now

    def _overdraw(self, now: float) -> None:
        """A job that is too busy each time is tried ever more seldom."""
        again = now - self._renewed_at < _BURST_SECONDS
        self._absence = min(max(2 * self._absence * again, 2 * _REST_SECONDS), _LONGEST_ABSENCE)
        self.overdrawn, self._absent_until = True, now + self._absence
