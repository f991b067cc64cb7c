"""How much of the training thread's time the marks may take."""

SHARE = 0.002  # the thread that reads the marks takes the GIL too, and both must fit in 0.3% of a step
_BURST_SECONDS = 50.0  # of allowance that may be spent at once, as on the broadcasts with which a job begins
_REST_SECONDS = 10.0  # of allowance to save up before marking again, so that marks come in long runs
_MOST_A_CALL = 100e-6  # a call that took longer was waiting for the GPU's queue or the GIL, as the job would have


class Allowance:
    def __init__(self, now: float) -> None:
        self.resting = False  # there is nothing left for marks
        self.overdrawn = False  # even calls that leave no mark cost too much
        self._spent_until = now - _BURST_SECONDS

    def spend(self, seconds: float, now: float) -> None:
        until = self._spent_until = max(self._spent_until, now - _BURST_SECONDS) + min(seconds, _MOST_A_CALL) / SHARE
        if until > now:
            self.resting = True
            self.overdrawn = until > now + _BURST_SECONDS
        elif until < now - _REST_SECONDS:
            self.resting = False
