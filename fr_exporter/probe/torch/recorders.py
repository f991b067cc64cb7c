"""Reads this process's recorders. torch is never imported, only found."""

import contextlib
import os
import pickle
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from fr_exporter import torch_settings
from fr_exporter.backends import Backend

_STAGES = ("last_enqueued_collective", "last_started_collective", "last_completed_collective")
_CPP_STACKS = ("TORCH_FR_CPP_STACK", "TORCH_NCCL_TRACE_CPP_STACK")
_OFF = ("", "0", "n", "no", "f", "false")

Status = dict[str, dict[int, tuple[int, ...]]]  # by backend and pg_id


class Recorders:
    def __init__(self) -> None:
        self._torch: Any = sys.modules["torch"]

    @property
    def version(self) -> str:
        return str(self._torch.__version__)

    def ring_size(self) -> int:
        return torch_settings.ring_size(os.environ, torch_settings.release(self.version))

    def has(self, backend: Backend) -> bool:
        return hasattr(self._torch._C._distributed_c10d, backend.binding)

    def status(self, backends: Iterable[Backend]) -> tuple[Status, bool]:
        """The counters, and whether any recorder holds anything at all. Makes no CUDA call."""
        status, recording = {}, False
        for backend in backends:
            document = pickle.loads(self._dump(backend, False))  # this process's own recorder
            groups = document["pg_status"]
            status[backend.name] = {int(i): tuple(int(own[stage]) for stage in _STAGES) for i, own in groups.items()}
            recording = recording or bool(groups or document.get("pg_config"))
        return status, recording

    def entries(self, backend: Backend) -> bytes:
        """The recorder's entries, pickled. It holds the GIL while it copies the whole ring."""
        return bytes(self._dump(backend, True))

    def entries_with_frames(self, backend: Backend) -> bytes:
        """Likewise, with the stack of each call. Not where those have C++ frames, which take minutes to look up."""
        if any(os.environ.get(name, "").lower() not in _OFF for name in _CPP_STACKS):
            return self.entries(backend)
        with _no_lazy_imports(self._torch):
            return bytes(self._dump(backend, True, frames=True))

    def _dump(self, backend: Backend, entries: bool, *, frames: bool = False) -> Any:
        binding = getattr(self._torch._C._distributed_c10d, backend.binding)
        return binding(entries, frames, False, backend.name) if backend.hooked else binding(entries, frames, False)


def list_stacks(document: dict[str, Any]) -> bool:
    """Moves the entries' frames to the list `stacks`, which has each stack once, so that deep stacks add little to a
    sample. An entry's `stack` is its index there. Returns whether there were any."""
    indices: dict[tuple[int, ...], int] = {}
    for entry in document.get("entries", ()):
        if frames := entry.pop("frames", None):
            if (key := tuple(map(id, frames))) not in indices:  # torch pickles each different frame once
                indices[key] = len(indices)
                document.setdefault("stacks", []).append(frames)
            entry["stack"] = indices[key]
    return bool(indices)


@contextlib.contextmanager
def _no_lazy_imports(torch: Any) -> Iterator[None]:
    """To name frames, torch asks whether it has `_inductor`, which would import 800 modules. This thread is told no."""
    names, thread = vars(torch), threading.get_ident()
    if "_inductor" in names or (lazy := names.get("__getattr__")) is None:
        yield
        return

    def for_other_threads(name: str) -> Any:
        if threading.get_ident() == thread:
            raise AttributeError(name)
        return lazy(name)

    names["__getattr__"] = for_other_threads
    try:
        yield
    finally:
        if names["__getattr__"] is for_other_threads:
            names["__getattr__"] = lazy
