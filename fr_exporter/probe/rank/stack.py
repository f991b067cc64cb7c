"""Where a thread is now, which no dump tells. Reads no file: the source may be on a file server that hangs."""

import contextlib
import dis
import functools
import os
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from fr_exporter.probe.rank.collector import collector_paused
from fr_exporter.probe.torch.loader import awaited_worker

_MAX_FRAMES = 40
_MAX_NAMES = 24
_MAX_HELPERS = 4
_STANDARD_LIBRARY = (os.path.join(os.path.dirname(threading.__file__), ""), "<frozen ")

Stack = list[tuple[CodeType, int]]  # innermost first


@contextlib.contextmanager
def _frames() -> Iterator[dict[int, FrameType]]:
    """Of the other threads. No frame may get out: one would keep its locals, the trainer's tensors, alive."""
    # On 3.11 a collection inside this call can deadlock the interpreter.
    with collector_paused() if sys.version_info[:2] == (3, 11) else contextlib.nullcontext():
        frames = sys._current_frames()
    try:
        del frames[threading.get_ident()]  # this very frame, which holds the dict: a cycle
        yield frames
    finally:
        frames.clear()


def stacks() -> dict[int, Stack]:
    with _frames() as frames:
        return {thread: _walk(frame) for thread, frame in frames.items()}


def _walk(frame: FrameType | None) -> Stack:
    stack: Stack = []
    while frame is not None and len(stack) < _MAX_FRAMES:
        stack.append((frame.f_code, frame.f_lineno or 0))
        frame = frame.f_back
    return stack


def read_stack(thread: int) -> dict[str, Any]:
    with _frames() as frames:
        others = {other: _walk(frame) for other, frame in frames.items()}
        worker = awaited_worker(frames.get(thread))
    own = others.pop(thread, [])
    helpers = [stack[:1] for stack in others.values() if "/torch/distributed/" in stack[0][0].co_filename]
    return {
        "frames": _published(own),
        "names": _names_on_line(*own[0]) if own else (),
        "worker": worker,
        "helpers": [frame for stack in helpers[:_MAX_HELPERS] for frame in _published(stack)],
    }


def _published(stack: Stack) -> list[dict[str, Any]]:
    return [
        {"name": code.co_name[:80], "filename": code.co_filename[-160:], "line": line, "standard": _is_standard(code)}
        for code, line in stack
    ]


def _is_standard(code: CodeType) -> bool:
    """Installed packages can lie below the standard library's folder."""
    return code.co_filename.startswith(_STANDARD_LIBRARY) and "-packages/" not in code.co_filename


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
