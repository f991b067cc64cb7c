"""Holds off the garbage collector for a moment, from a thread of the probe's.

Trainers call `gc.disable` themselves, to collect at the same step on all ranks. One that did so during our pause would
be undone by our `gc.enable`. So this moves the threshold instead, where it can tell its own value from the job's.
"""

import contextlib
import gc
import os
from collections.abc import Iterator

_NEVER = 2**31 - 2
_usual = gc.get_threshold()[0]


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    global _usual
    if (threshold := gc.get_threshold()[0]) != _NEVER:
        _usual = threshold
        gc.set_threshold(_NEVER)
    try:
        yield
    finally:
        _resume()


def _resume() -> None:
    if gc.get_threshold()[0] == _NEVER:
        gc.set_threshold(_usual)


os.register_at_fork(after_in_child=_resume)  # the thread that would have done so is not in the child
