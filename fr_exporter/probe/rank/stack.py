"""Reads a thread's Python stack. It opens no file, since the source may be on a file server that hangs."""

import contextlib
import dis
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, TypeVar

from fr_exporter.probe.rank.gc_pause import collector_paused
from fr_exporter.probe.rank.handlers import has_sigterm_handler
from fr_exporter.probe.torch.loader import awaited_worker
from fr_exporter.stats.frames import is_installed, shortened
from fr_exporter.stats.layout import TIMING_FOLDER

T = TypeVar("T")

_DEEPEST = 2000
_GLANCE = 4  # frames, which tell what a thread is doing
_MAX_NAMES = 24
_HOST_CALLS = {"sleep", ".sleep", "open", ".read", ".readinto", ".write", ".recv"}
_MAX_HELPERS = 4
_STANDARD_LIBRARY = (os.path.join(os.path.dirname(threading.__file__), ""), "<frozen ")

Stack = list[tuple[CodeType, int]]  # innermost first


@contextlib.contextmanager
def other_threads(read: Callable[[], dict[int, T]]) -> Iterator[dict[int, T]]:
    """Their frames, or their exceptions. Neither may be kept: it would keep the trainer's tensors alive."""
    # On 3.11 a collection inside this call can deadlock the interpreter.
    with collector_paused() if sys.version_info[:2] == (3, 11) else contextlib.nullcontext():
        found = read()
    try:
        found.pop(threading.get_ident(), None)  # this very frame, which holds the dict: a cycle
        yield found
    finally:
        found.clear()


def stacks() -> dict[int, Stack]:
    """The innermost frames of the other threads."""
    with other_threads(sys._current_frames) as frames:
        return {thread: stack for thread, frame in frames.items() if (stack := walk(frame, _GLANCE))}


def frames_of(thread: int) -> list[dict[str, Any]]:
    with other_threads(sys._current_frames) as frames:
        return published(walk(frames.get(thread)))


def position(thread: int) -> tuple[int, int] | None:
    """The same for as long as that thread stays in one instruction. None where that cannot be a wait for the GPU."""
    with other_threads(sys._current_frames) as frames:
        if thread not in frames:
            return None
        code, line, instruction = frames[thread].f_code, frames[thread].f_lineno or 0, frames[thread].f_lasti
    on_the_host = is_standard(code) or not _HOST_CALLS.isdisjoint(_names_on_line(code, line))
    return None if on_the_host else (id(code), instruction)


def walk(frame: FrameType | None, most: int = _DEEPEST) -> Stack:
    stack: Stack = []
    while frame is not None and len(stack) < most:
        if TIMING_FOLDER not in frame.f_code.co_filename:
            stack.append((frame.f_code, frame.f_lineno or 0))
        frame = frame.f_back
    return stack


def read_stack(thread: int) -> dict[str, Any]:
    with other_threads(sys._current_frames) as frames:
        own = walk(frames.get(thread))
        others = [walk(frame, 1) for other, frame in frames.items() if other != thread]
        worker, loading = awaited_worker(frames.get(thread)), loading_thread(own, frames)
    helpers = [stack for stack in others if stack and "/torch/distributed/" in stack[0][0].co_filename]
    facts = {
        "frames": published(own),
        "names": _names_on_line(*own[0]) if own else (),
        "worker": worker,
        "helpers": [frame for stack in helpers[:_MAX_HELPERS] for frame in published(stack)],
    }
    if loading:
        facts |= {"worker": os.getpid(), "worker_frames": published(loading)}
    return facts | {"handling_sigterm": True} if has_sigterm_handler(code for code, _ in own) else facts


def loading_thread(own: Stack, frames: dict[int, FrameType]) -> Stack:
    """If `own` waits for Grain's threads, as torchtitan does, the stack of the one that holds up the others."""
    if not (_is_parked(own) and _is_in_grain(own[:_GLANCE])):
        return []
    loaders = [stack for stack in map(walk, frames.values()) if stack[: len(own)] != own and _is_in_grain(stack)]
    return max(loaders, key=lambda stack: (any(map(_is_the_scripts, stack)), not _is_parked(stack)), default=[])


def _is_parked(stack: Stack) -> bool:
    return bool(stack) and stack[0][0].co_filename == threading.__file__


def _is_in_grain(stack: Stack) -> bool:
    return any("/grain/_src/" in code.co_filename for code, _ in stack)


def _is_the_scripts(frame: tuple[CodeType, int]) -> bool:
    return not (is_standard(frame[0]) or is_installed(frame[0].co_filename))


def published(stack: Stack) -> list[dict[str, Any]]:
    return [
        {"name": code.co_name[:80], "filename": code.co_filename[-160:], "line": line, "standard": is_standard(code)}
        for code, line in shortened(stack, _is_the_scripts)
    ]


def is_standard(code: CodeType) -> bool:
    """Whether the file is in Python's standard library. Installed packages can lie below that folder."""
    return code.co_filename.startswith(_STANDARD_LIBRARY) and not is_installed(code.co_filename)


@functools.lru_cache(maxsize=64)
def _names_on_line(code: CodeType, line: int) -> tuple[str, ...]:
    """The names that a line loads. `store.get(key)` gives "store", ".get" and "key". A call into C++ has no frame of
    its own."""
    spans = [range(start, end) for start, end, number in code.co_lines() if number == line]
    names = []
    for instruction in dis.get_instructions(code):
        loads = instruction.opname.startswith("LOAD_") and instruction.opname != "LOAD_CONST"
        if loads and any(instruction.offset in span for span in spans):
            dot = "." * (instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"))
            values = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
            names += [dot + value[:40] for value in values if isinstance(value, str)]
    return tuple(names[:_MAX_NAMES])
