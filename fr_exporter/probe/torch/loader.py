"""Which DataLoader worker a thread waits for."""

import sys
from types import FrameType

_DEPTH = 12  # from the wait on the queue up to the DataLoader


def awaited_worker(frame: FrameType | None) -> int | None:
    """The worker's pid, given the thread's innermost frame."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():  # then another thread's locals change as they are read
        return None
    for _ in range(_DEPTH):
        if frame is None:
            break
        # Reading a frame's locals keeps them alive until it returns. This one holds no batch, and returns within 5 s.
        if frame.f_code.co_name == "_try_get_data" and frame.f_code.co_filename.endswith("/dataloader.py"):
            try:
                batches = frame.f_locals["self"]
                # A task is (worker,) until its batch has come, and the oldest of those holds up the rest.
                worker = next(task[0] for task in list(batches._task_info.values()) if len(task) == 1)
                return int(batches._workers[worker].pid)
            except Exception:  # the batch has just come, or this torch keeps its books otherwise
                break
        frame = frame.f_back
    return None
