"""Counts the work handles that the job's Python code keeps, each of which holds on to its CUDA events.

Every object holds a reference to its class, so the reference count of torch's `Work` rises and falls with the handles.
Reading it costs the job's calls nothing.
"""

import sys
from collections import deque

_KEPT_SECONDS = 4.0  # a handle that is let go sooner is taken to be one of the unfinished calls


class KeptWorks:
    def __init__(self) -> None:
        self._last: tuple[int, int] | None = None  # the references and the calls
        self._held = 0
        self._recent: deque[tuple[float, int]] = deque()

    def update(self, references: int, calls: int, now: float) -> int:
        """Returns how many are kept. An import refers to the class too, but only a call can make a handle."""
        before, self._last = self._last or (references, calls), (references, calls)
        self._held = max(self._held + min(references - before[0], max(calls - before[1], 0)), 0)
        self._recent.append((now, self._held))
        while len(self._recent) > 1 and self._recent[1][0] <= now - _KEPT_SECONDS:
            self._recent.popleft()
        return min(held for _, held in self._recent)


def references_to_work() -> int:
    work = getattr(sys.modules.get("torch.distributed"), "Work", None)
    return sum(map(sys.getrefcount, (work, *work.__subclasses__()))) if isinstance(work, type) else 0
