"""The two clocks that a step is timed by: the GPU's, through timed events, and the CPU's in a job with no GPU."""

import ctypes
import sys
import time
from collections.abc import Sequence
from typing import Any

from fr_exporter.probe.torch import cuda
from fr_exporter.probe.torch.captures import captures

_READS_AT_ONCE = 256  # a capture that is about to begin waits for them

# Never freed, for the reasons that `cuda` gives for its own events.
_events: list[Any] = []
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_events))
_spare: dict[int, list[Any]] = {}  # by device


class CpuClock:
    on_device = False

    def __init__(self, *, can_trace: bool) -> None:
        self.can_trace = can_trace  # not beside a device whose events cannot be read: its waits would all pass for work

    def follow_stream(self) -> None:
        pass

    def is_compute_stream(self, stream: Any) -> bool:
        return True

    def stamp(self) -> Any:
        return time.perf_counter()

    def is_behind(self, stamp: Any) -> bool:
        return False

    def is_idle(self) -> bool | None:
        return None

    def read(self, stamps: Sequence[Any]) -> list[float] | None:
        return [stamp - stamps[0] for stamp in stamps]

    def release(self, stamps: Sequence[Any]) -> None:
        pass


class GpuClock:
    """The job's threads stamp, and never wait. The reporter's thread calls `is_idle`, `read` and `release`."""

    on_device = can_trace = True

    def __init__(self, device: int) -> None:
        self._torch = sys.modules["torch"]
        self._device, self._spare = device, _spare.setdefault(device, [])
        self._raw_stream: int | None = None
        self._stream: Any = None
        self._runtime: cuda.Runtime | None = None

    def follow_stream(self) -> None:
        """The compute stream is the one that is current between two steps."""
        if not self.is_compute_stream(None) and not self._capturing():
            self._stream = self._torch.cuda.current_stream(self._device)
            self._raw_stream = self._stream.cuda_stream

    def is_compute_stream(self, stream: Any) -> bool:
        """None stands for the current stream."""
        if stream is None:
            return bool(self._torch._C._cuda_getCurrentRawStream(self._device) == self._raw_stream)
        return bool(getattr(stream, "cuda_stream", None) == self._raw_stream)

    def stamp(self) -> Any:
        """None during a capture."""
        if self._stream is None or self._capturing():
            return None
        if self._spare:
            event = self._spare.pop()
        else:
            _events.append(event := self._torch._C._CudaEventBase(enable_timing=True))
        event.record(self._stream)
        return event

    def is_behind(self, stamp: Any) -> bool:
        """Whether the GPU has yet to reach the stamp."""
        return not self._capturing() and not stamp.query()

    def is_idle(self) -> bool | None:
        with captures.querying() as allowed:
            return not self._cuda().has_work(self._raw_stream) if allowed else None

    def read(self, stamps: Sequence[Any]) -> list[float] | None:
        """Seconds from the first stamp to each, or None until the GPU has reached them all."""
        seconds = [0.0]
        while len(seconds) < len(stamps):
            with captures.querying() as allowed:
                if not allowed or not self._cuda().reached(stamps[-1].cuda_event):
                    return None
                first, more = stamps[0].cuda_event, stamps[len(seconds) : len(seconds) + _READS_AT_ONCE]
                seconds += [self._cuda().seconds_between(first, event.cuda_event) for event in more]
        return seconds

    def release(self, stamps: Sequence[Any]) -> None:
        self._spare.extend(stamps)

    def _capturing(self) -> bool:
        torch = self._torch
        return captures.active or bool(
            torch._C._cuda_getCurrentRawStream(self._device) and torch._C._cuda_isCurrentStreamCapturing()
        )

    def _cuda(self) -> cuda.Runtime:
        if self._runtime is None:
            self._runtime = cuda.Runtime(self._device)
        return self._runtime


StepClock = CpuClock | GpuClock


def choose_clock() -> StepClock:
    """Called by the training thread, once it has taken a step."""
    torch = sys.modules["torch"]
    if (cuda.is_started() and torch.version.hip) or getattr(sys.modules.get("torch.xpu"), "_initialized", False):
        return CpuClock(can_trace=False)
    if cuda.is_started():
        device = torch.cuda.current_device()
        if torch._C._cuda_hasPrimaryContext(device):
            return GpuClock(device)
    return CpuClock(can_trace=True)
