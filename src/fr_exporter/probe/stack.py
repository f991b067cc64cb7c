"""Where a thread is now, which no dump tells. Reads no file: the source may be on a file server that hangs."""

import contextlib
import dis
import functools
import gc
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

_MAX_FRAMES = 40
_MAX_NAMES = 24


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def current_frames() -> dict[int, FrameType]:
    # On 3.11 a collection inside this call can deadlock the interpreter.
    with collector_paused() if sys.version_info[:2] == (3, 11) else contextlib.nullcontext():
        return sys._current_frames()


def read_stack(thread: int) -> dict[str, Any]:
    frame: FrameType | None = current_frames().get(thread)
    names = _names_on_line(frame.f_code, frame.f_lineno) if frame else ()
    frames: list[dict[str, Any]] = []
    while frame is not None and len(frames) < _MAX_FRAMES:
        code = frame.f_code
        frames.append({"name": code.co_name[:80], "filename": code.co_filename[-160:], "line": frame.f_lineno or 0})
        frame = frame.f_back
    return {"frames": frames, "names": names}


def choose_thread(first: int, samples: list[bytes]) -> int:
    """The thread that made the world, unless it only serves Ray or the recorder's entries are all another's."""
    frames = current_frames()
    serving = first not in frames or frames[first].f_code.co_name == "main_loop"
    for sample in samples:  # a thread's id is in the pickle as text, so this needs no decoding
        callers = [thread for thread in frames if str(thread).encode() in sample]
        if first in callers and not serving:
            break
        if others := [thread for thread in callers if thread != first]:
            return others[0]
    return first


@functools.lru_cache(maxsize=64)
def _names_on_line(code: CodeType, line: int) -> tuple[str, ...]:
    """`store.get(key)` gives "store", ".get" and "key". A call into C++ has no frame of its own."""
    spans = [range(start, end) for start, end, number in code.co_lines() if number == line]
    names = []
    for instruction in dis.get_instructions(code):
        loads = instruction.opname.startswith("LOAD_") and instruction.opname != "LOAD_CONST"
        if loads and any(instruction.offset in span for span in spans):
            dot = "." * (instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"))
            values = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
            names += [dot + value[:40] for value in values if isinstance(value, str)]
    return tuple(names[:_MAX_NAMES])
