"""Reads this process's recorders. torch is never imported, only found."""

import os
import pickle
import sys
from collections.abc import Iterable
from typing import Any

from fr_exporter import torch_settings
from fr_exporter.backends import Backend

_STAGES = ("last_enqueued_collective", "last_started_collective", "last_completed_collective")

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

    def _dump(self, backend: Backend, entries: bool) -> Any:
        """Dumps a recorder without stack frames, since the first dump with them imports 800 modules."""
        binding = getattr(self._torch._C._distributed_c10d, backend.binding)
        return binding(entries, False, False, backend.name) if backend.hooked else binding(entries, False, False)
