"""Samples the training thread's line, and whether the GPU is idle, during a traced step."""

import sys
import time

from fr_exporter.probe.rank.stack import Stack, is_standard, loading_thread, other_threads, walk
from fr_exporter.probe.timing.trace import LOADER, WORK, Line, StackSample, TraceRecorder
from fr_exporter.stats.frames import is_installed

SAMPLES_A_STEP = 24
_SHORTEST_GAP_SECONDS = 0.002
_DEEPEST = 64  # frames
_PAUSES = ("/torch/serialization.py", "/torch/distributed/checkpoint/", "/safetensors/", "/_dynamo/convert_frame.py")
_WAITS = ("/torch/distributed/distributed_c10d.py", "/torch/futures/__init__.py")


def gap_seconds(trace: TraceRecorder, step_seconds: float) -> float:
    """Until the next sample. A step that hangs is sampled ever more seldom."""
    age = time.perf_counter() - trace.began
    return max(step_seconds / SAMPLES_A_STEP, age / (2 * SAMPLES_A_STEP), _SHORTEST_GAP_SECONDS)


def take_sample(trace: TraceRecorder, seconds: float) -> None:
    """It stands for all the `seconds` since the last one, so a call that held the GIL meanwhile gets its due."""
    position = len(trace.stamps)
    activity = trace.activities[position - 1]
    if activity not in (WORK, LOADER) or (activity == WORK and trace.clock.is_idle() is False):
        return
    with other_threads(sys._current_frames) as frames:
        stack = walk(frames.get(trace.thread), _DEEPEST)
        loading = loading_thread(stack, frames)
    if stack:
        trace.paused |= any(place in code.co_filename for code, _ in stack for place in _PAUSES)
        innermost = stack[0][0]
        waiting = innermost.co_filename.endswith(_WAITS) or innermost.co_name == "synchronize"
        line = _own_line(loading or (_inside_the_loader(stack) if activity == LOADER else stack))
        trace.samples.append(StackSample(position, seconds, line, waiting and activity == WORK))


def _inside_the_loader(stack: Stack) -> Stack:
    """Empty of the job's frames where a worker process does the loading."""
    frames = [n for n, (code, _) in enumerate(stack) if code.co_filename.endswith("/torch/utils/data/dataloader.py")]
    return stack[: frames[-1]] if frames else []


def _own_line(stack: Stack) -> Line | None:
    """The innermost line of the job's own code, or else of a library other than torch."""
    frames = [(code, line) for code, line in stack if not is_standard(code) and "/torch/" not in code.co_filename]
    for code, line in [frame for frame in frames if not is_installed(frame[0].co_filename)] or frames:
        return code.co_name[:80], code.co_filename[-80:], line
    return None
