"""Tracks whether a thread that makes no collective stays at the same few lines."""

from collections import deque

_LOOP_LINES = 4  # a loop that polls or retries is seen at a few


class LineTracker:
    def __init__(self) -> None:
        self._seen: deque[object] = deque(maxlen=_LOOP_LINES)
        self._stall: object = None
        self._since = 0.0

    def since(self, frames: object, stall: object, idle: float) -> float:
        """How far into this stall the thread was last seen somewhere new."""
        if stall != self._stall:
            self._seen.clear()
            self._stall = stall
        if frames not in self._seen:
            self._since = round(idle, 1) if self._seen else 0.0
            self._seen.append(frames)
        return self._since
