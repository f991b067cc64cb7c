"""Reads a polled rank's stack and waits from `dump_traceback` and `wait_counter_values`."""

import json
import re
from typing import NamedTuple

from fr_exporter.model.gap import Gap
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.trace import Frame
from fr_exporter.recorder.frames import read_frames
from fr_exporter.recorder.live.stacks import hidden_wait, stack_gaps

_FRAME = re.compile(r'^  File "(.{1,600})", line ([0-9]{1,9}|\?+) in (.*)$', re.MULTILINE)
_STORE_WAIT = re.compile(r"TCPStore__(wait|get|multiGet|queuePop|barrier)")


class Whereabouts(NamedTuple):
    frames: tuple[Frame, ...]  # of the main thread, innermost first
    hidden_wait: HiddenWait | None = None
    gaps: frozenset[Gap] = frozenset()


UNREAD = Whereabouts((), gaps=frozenset({Gap.STACK_UNREAD}))
UNREADABLE = Whereabouts((), gaps=frozenset({Gap.STACK_UNREADABLE}))


def whereabouts(traceback: bytes, counters: bytes) -> Whereabouts:
    """The main thread's stack and the rank's wait. Nothing says which thread trains, so a wait in any counts."""
    threads = [frames for text in traceback.decode(errors="replace").split("\n\n") if (frames := _frames(text))]
    if not threads:
        return UNREADABLE
    reasons = (hidden_wait(frames, (), background_waits=False) for frames in reversed(threads))
    in_store = HiddenWait.STORE if _in_the_store(counters) else None
    main = threads[-1]  # faulthandler lists the oldest last
    return Whereabouts(main, next(filter(None, reasons), in_store), stack_gaps(main, (), replays=False))


def _frames(text: str) -> tuple[Frame, ...]:
    return read_frames(
        [
            {"name": function, "filename": file, "line": line if line.isdecimal() else 0}
            for file, line, function in _FRAME.findall(text)
        ]
    )


def _in_the_store(counters: bytes) -> bool:
    """Whether a thread waits in the store. Such a call has no Python frame, but the store counts them."""
    try:
        return any(_STORE_WAIT.search(name) and own["active_count"] for name, own in json.loads(counters).items())
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return False
