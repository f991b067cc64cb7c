"""Finds the exception that is going to end the process, while the process is still held up on its way out."""

import dis
import functools
import sys
import threading
from types import CodeType, FrameType
from typing import Any

from fr_exporter.probe.rank.failure import describe_failure
from fr_exporter.probe.rank.stack import other_threads, walk

_NEAR_FRAMES = 4
_RAISES = ("RERAISE", "RAISE_VARARGS")
_LEAVES = ("RETURN_", "YIELD_")
_JUMPS_ALWAYS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")


def reported_failure() -> dict[str, Any]:
    """Of the exception that has left the script, or empty. A test runner or a console reports those that it catches
    in the same way, and goes on."""
    error = getattr(sys, "last_value", None)
    if not isinstance(error, BaseException) or error.__traceback__ is None or hasattr(sys, "ps1") or sys.flags.inspect:
        return {}
    frame = error.__traceback__.tb_frame
    left_the_script = frame.f_back is None and frame.f_code.co_name in ("<module>", "_run_module_as_main")
    return describe_failure(error) if left_the_script else {}


def failure_in_cleanup() -> dict[str, Any]:
    """Of the exception for which the main thread waits for its peers, as in a `finally` block's barrier.
    Empty unless no code can catch that exception for good, which Python 3.10 does not tell."""
    if sys.version_info < (3, 11):
        return {}
    main = threading.main_thread().ident or 0
    with other_threads(sys._current_frames) as frames:
        files = [code.co_filename for code, _ in walk(frames.get(main), _NEAR_FRAMES)]
    if not next((file for file in files if "/fr_exporter/probe/" not in file), "").endswith("/distributed_c10d.py"):
        return {}
    error = _handled_by_the_main_thread()
    # The outermost frame that an exception has reached is the one that handles it.
    place = error.__traceback__ if error is not None else None
    return describe_failure(error) if place and _leaves_the_script(place.tb_frame) else {}


def main_thread_goes_on() -> bool:
    """It still runs the script, and handles no exception."""
    return threading.main_thread().is_alive() and _handled_by_the_main_thread() is None and not reported_failure()


def _handled_by_the_main_thread() -> BaseException | None:
    with other_threads(sys._current_exceptions) as errors:
        found: Any = errors.get(threading.main_thread().ident or 0)
    error: BaseException | None = found[1] if isinstance(found, tuple) else found  # a tuple before Python 3.12
    return error


def _leaves_the_script(handling: FrameType) -> bool:
    frame, in_a_handler = handling, True
    while _raises_again(frame.f_code, frame.f_lasti, in_a_handler):
        if frame.f_back is None:
            return frame.f_code.co_name in ("<module>", "_run_module_as_main")
        frame, in_a_handler = frame.f_back, False
    return False


@functools.lru_cache(maxsize=64)
def _raises_again(code: CodeType, offset: int, in_a_handler: bool) -> bool:
    """Whether every path from this instruction passes the exception on to the caller. Any `except` clause is taken to
    match it, and no context manager to suppress it."""
    bytecode: Any = dis.Bytecode(code)
    steps: list[dis.Instruction] = list(bytecode)
    index = {step.offset: number for number, step in enumerate(steps)}

    def handler_of(at: int) -> list[int]:
        return [index[entry.target] for entry in bytecode.exception_entries if entry.start <= at < entry.end]

    pending = [max(n for at, n in index.items() if at <= offset)] if in_a_handler else handler_of(offset)
    seen = set()
    while pending:
        if (number := pending.pop()) in seen:
            continue
        seen.add(number)
        step = steps[number]
        if step.opname in _RAISES:
            pending += handler_of(step.offset)
        elif step.opname == "WITH_EXCEPT_START":
            pending.append(next(n for n in range(number, len(steps)) if steps[n].opname == "RERAISE"))
        elif step.opname.startswith(_LEAVES) or (step.opname == "POP_EXCEPT" and steps[number + 1].opname != "RERAISE"):
            return False
        else:
            pending += [index[step.argval]] if step.opcode in dis.hasjrel else []
            pending += [] if step.opname in _JUMPS_ALWAYS else [number + 1]
    return True
