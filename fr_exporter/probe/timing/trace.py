"""One traced step, as the job's threads record it: a stamp wherever the compute stream begins or ends a wait."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from fr_exporter.probe.timing.clocks import StepClock

T = TypeVar("T")

WORK, LOADER, COLLECTION, PEER = "work", "loader", "collection", "peer"
_MOST_STAMPS = 20_000
_MOST_A_STAMP = 200e-6  # one that took longer waited for the GPU's queue or the GIL, as the job would have
_WITH_THE_WRAPPER = 1.8  # what an intercepted call costs, over the part of it that is timed


class GroupInfo(NamedTuple):
    label: int  # the same on all members, and on no other group
    description: str
    size: int


Activity = str | GroupInfo  # a group stands for waiting in one of its collectives
Line = tuple[str, str, int]  # function, file, line


class StackSample(NamedTuple):
    position: int  # how many stamps there were
    seconds: float  # that it stands for
    line: Line | None
    waiting: bool  # for peers, in a call that has no stamps


class TraceRecorder:
    def __init__(self, clock: StepClock, first_stamp: Any) -> None:
        self.clock = clock
        self.thread = threading.get_ident()
        self.began = time.perf_counter()
        self.stamps = [first_stamp]
        self.activities: list[Activity] = [WORK]  # from each stamp on
        self.samples: list[StackSample] = []
        self.calls: Counter[GroupInfo] = Counter()
        self.transfers: Counter[tuple[int, bool]] = Counter()  # by peer, and whether it was sent to
        self.upstream: int | None = None  # the pipeline stage before this one
        self.loader_line: Line | None = None
        self.opaque = False  # some of its waits are in a CUDA graph
        self.paused = False  # it was seen to save a checkpoint or to compile
        self.spoiled = False
        self.unstamped_collections = 0.0  # seconds of them, on threads that must not call CUDA
        self.overhead = 0.0  # on the job's threads
        self.closing_seconds = 0.0  # to let go of torch's calls, after the step
        self._stamping = False

    def before_a_call(self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Runs the tracing's part of an intercepted call, and counts its time whether or not it leaves a stamp."""
        began, overhead = time.perf_counter(), self.overhead
        after = method(*args, **kwargs)
        self.overhead = overhead + min((time.perf_counter() - began) * _WITH_THE_WRAPPER, _MOST_A_STAMP)
        return after

    def begin(self, activity: Activity) -> Activity | None:
        """Returns what to `resume` afterwards, or None where this is part of the current activity."""
        current = self.activities[-1]
        if self._stamping or not (current == WORK or (current, activity) == (LOADER, COLLECTION)):
            return None
        self.resume(activity)
        return current

    def resume(self, activity: Activity) -> None:
        if self.spoiled:
            return
        began, self._stamping = time.perf_counter(), True  # a collection can begin anywhere in here
        try:
            stamp = self.clock.stamp() if len(self.stamps) < _MOST_STAMPS else None
            if stamp is None:
                self.spoiled = True
            else:
                self.activities.append(activity)
                self.stamps.append(stamp)
        finally:
            self._stamping = False
        self.overhead += min((time.perf_counter() - began) * _WITH_THE_WRAPPER, _MOST_A_STAMP)

    def is_of_the_training(self) -> bool:
        """Whether the calling thread is the training's, or one of autograd's, which `threading` did not start."""
        if (ident := threading.get_ident()) == self.thread:
            return True
        known = threading._active.get(ident)  # type: ignore[attr-defined]
        return known is None or isinstance(known, threading._DummyThread)
