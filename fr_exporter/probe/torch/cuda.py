"""Finds this rank's GPU, and queries it from a thread of the probe's own.

torch's `Event.query` keeps the GIL, so a driver that blocks would silence the whole process. And a query from another
thread breaks a graph's capture, unless that thread has relaxed its capture mode, which torch cannot do. So these go
straight to the CUDA runtime that torch has loaded.
"""

import ctypes
import sys
from typing import Any

_NOT_READY = 600
_RELAXED = 2
_UNTIMED = 2
# The errors after which every call in the process fails, whichever kernel caused them.
_STICKY = {
    214: "an uncorrectable ECC error",
    220: "an uncorrectable NVLink error",
    226: "an error that the GPU has contained",
    700: "an illegal memory access",
    702: "a kernel that timed out",
    710: "a device-side assert",
    714: "a hardware stack error",
    715: "an illegal instruction",
    716: "a misaligned address",
    717: "an invalid address space",
    718: "an invalid program counter",
    719: "a kernel that failed",
}

# By device. They are never freed, even at exit: that calls CUDA, which aborts a forked child, and after an error of
# the device logs a warning for each of them. A later world uses them again.
_events: dict[int, list[Any]] = {}
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_events))


class CudaError(RuntimeError):
    def __init__(self, call: str, code: int) -> None:
        super().__init__(f"{call} gave CUDA error {code}")
        self.error_code = code  # as torch's own errors have it


def device_error(error: Exception) -> str:
    """Describes an error that is the device's, and not that of the call which met it. Empty for any other."""
    code = getattr(error, "error_code", None)
    return f"CUDA error {code}, {_STICKY[code]}" if code in _STICKY else ""


def is_rocm() -> bool:
    """Such a build answers as `torch.cuda`, but has no CUDA runtime."""
    return bool(getattr(getattr(sys.modules["torch"], "version", None), "hip", None))


def is_started() -> bool:
    cuda = sys.modules.get("torch.cuda")
    return cuda is not None and bool(cuda.is_initialized())


def is_capturing() -> bool:
    """Of the calling thread's current stream."""
    return is_started() and bool(sys.modules["torch.cuda"].is_current_stream_capturing())


def device_in_use(local_rank: int | None) -> int | None:
    """The device that has a context, since the current device is per thread. A stray context on the first GPU is
    common."""
    torch = sys.modules["torch"]
    used = [index for index in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(index)]
    return used[0] if len(used) == 1 else local_rank if local_rank in used else None


def uuid_of(device: int) -> str:
    uuid = str(getattr(sys.modules["torch"].cuda.get_device_properties(device), "uuid", ""))
    return uuid and f"GPU-{uuid}"  # as DCGM spells it


def event(device: int, number: int) -> Any:
    """That device's event of this number, which is untimed."""
    events = _events.setdefault(device, [])
    while len(events) <= number:
        events.append(sys.modules["torch"]._C._CudaEventBase())
    return events[number]


class Runtime:
    """For the thread that made it, and a device that has a context already. Any call may block, and belongs inside
    `captures.querying()`."""

    def __init__(self, device: int) -> None:
        self._library = ctypes.CDLL(None)
        self._event = ctypes.c_void_p()
        self._call("cudaSetDevice", device)  # first: any other call may make a context on device 0, in every rank
        self._call("cudaThreadExchangeStreamCaptureMode", ctypes.byref(ctypes.c_int(_RELAXED)))

    def reached(self, event: int) -> bool:
        return self._call("cudaEventQuery", ctypes.c_void_p(event))

    def seconds_between(self, first: int, second: int) -> float:
        """Of two timed events that have been reached."""
        elapsed = ctypes.c_float()
        self._call("cudaEventElapsedTime", ctypes.byref(elapsed), ctypes.c_void_p(first), ctypes.c_void_p(second))
        return elapsed.value / 1000

    def has_work(self, stream: int | None = None) -> bool:
        """Of the default stream, which is the one that can never be capturing, unless another is given."""
        status, handle = ctypes.c_int(), ctypes.c_void_p(stream)
        beside_a_capture = self._library.cudaStreamIsCapturing(handle, ctypes.byref(status)) or status.value
        return not beside_a_capture and not self._call("cudaStreamQuery", handle)

    def mark_the_end(self) -> int:
        """Records an event behind all that the default stream holds, and returns it."""
        if not self._event:
            self._call("cudaEventCreateWithFlags", ctypes.byref(self._event), _UNTIMED)
        self._call("cudaEventRecord", self._event, None)
        return self._event.value or 0

    def _call(self, name: str, *arguments: object) -> bool:
        """Calls the CUDA runtime. Returns False for "not ready", and raises for any other error."""
        code = getattr(self._library, name)(*arguments)
        if code not in (0, _NOT_READY):
            raise CudaError(name, code)
        return not code
