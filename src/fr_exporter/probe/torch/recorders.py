"""Every use of torch's private API for groups and the recorder. torch is never imported, only found."""

import functools
import os
import pickle
import re
import sys
import time
from collections.abc import Iterable
from types import ModuleType
from typing import Any, NamedTuple

_BINDINGS = {"nccl": "_dump_nccl_trace", "gloo": "_dump_fr_trace", "xccl": "_dump_xccl_trace"}
_STAGES = ("last_enqueued_collective", "last_started_collective", "last_completed_collective")
_CREATION_SECONDS = 1.0

Status = dict[str, dict[int, tuple[int, ...]]]  # by backend and pg_id


class Part(NamedTuple):
    """One backend of one process group."""

    device: Any
    row: dict[str, Any]  # as published


class Recorders:
    def __init__(self, c10d: ModuleType) -> None:
        self._c10d: Any = c10d
        self._torch: Any = sys.modules["torch"]
        self._creating_since: float | None = None

    @property
    def version(self) -> str:
        return str(self._torch.__version__)

    def at_least(self, *version: int) -> bool:
        return tuple(map(int, re.findall(r"\d+", self.version)[:2])) >= version

    def binding(self, backend: str) -> Any:
        return getattr(self._torch._C._distributed_c10d, _BINDINGS.get(backend, ""), None)

    def available(self) -> list[str]:
        return [backend for backend in _BINDINGS if self.binding(backend)]

    def ring_size(self) -> int:
        names = ["TORCH_FR_BUFFER_SIZE"] * self.at_least(2, 8) + ["TORCH_NCCL_TRACE_BUFFER_SIZE"]
        text = next((os.environ[name] for name in names if name in os.environ), "")
        return int(text) if text.strip().isdecimal() else 2000 * self.at_least(2, 11)

    def default_group(self) -> Any:
        group = self._c10d._world.default_pg
        return None if isinstance(group, int) else group

    def store(self, group: Any) -> Any:
        store = self._c10d._world.pg_map[group][1]
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        return store

    def guard_group_creation(self) -> None:
        """A read of the counters walks the recorder's maps without its lock, and a new group writes to them."""
        original = getattr(self._c10d, "_new_process_group_helper", None)
        if not callable(original):
            return

        @functools.wraps(original)
        def create(*args: Any, **kwargs: Any) -> Any:
            self._creating_since = time.monotonic()
            try:
                return original(*args, **kwargs)
            finally:
                self._creating_since = None

        self._c10d._new_process_group_helper = create

    @property
    def creating(self) -> bool:
        """Only briefly: a rank that waits in `new_group` must still be seen."""
        since = self._creating_since
        return since is not None and time.monotonic() - since < _CREATION_SECONDS

    def status(self, backends: Iterable[str]) -> tuple[Status, bool]:
        """The counters, and whether any recorder holds anything at all. Makes no CUDA call."""
        status, recording = {}, False
        for backend in backends:
            document = pickle.loads(self.binding(backend)(False, False, False))  # this process's own recorder
            groups = document["pg_status"]
            status[backend] = {int(i): tuple(int(group[stage]) for stage in _STAGES) for i, group in groups.items()}
            recording = recording or bool(groups or document.get("pg_config"))
        return status, recording

    def entries(self, backend: str) -> bytes:
        """Holds the GIL while it copies the whole ring. Never with frames: the first such dump imports 800 modules."""
        return bytes(self.binding(backend)(True, False, False))

    def calls(self, parts: dict[str, list[Part]]) -> dict[str, int]:
        """Each group's own sequence number. Brings `parts`, by group name, up to date on the way."""
        world = self._c10d._world
        named = [(group, name) for group, name in list(world.pg_names.items()) if not isinstance(group, int)]
        for name in parts.keys() - {name for _, name in named}:
            del parts[name]
        calls = {}
        for group, name in named:
            if name not in parts and (members := world.pg_group_ranks.get(group)):
                parts[name] = self._parts(group, name, members)
            for device, row in parts.get(name, ()):
                calls[f"{row['backend']}:{name}"] = int(group._get_backend(device)._get_sequence_number_for_group())
        return calls

    def _parts(self, group: Any, name: str, members: dict[int, int]) -> list[Part]:
        parts: dict[str, Part] = {}
        for device in group._device_types:
            backend = group._get_backend(device)
            backend = getattr(backend, "wrapped_pg", backend)  # TORCH_DISTRIBUTED_DEBUG=DETAIL
            kind = backend.name() if hasattr(backend, "name") else ""
            if kind not in parts and self.binding(kind):
                timeout = getattr(getattr(backend, "options", None), "_timeout", None)
                row = {
                    "backend": kind,
                    "name": str(name),
                    "desc": str(getattr(group, "group_desc", ""))[:64],
                    "members": _runs(sorted(members, key=members.__getitem__)),
                    "timeout": timeout.total_seconds() if timeout else None,
                    "id": getattr(backend, "uid", None),
                }
                parts[kind] = Part(device, row)
        return list(parts.values())

    def gpu_uuid(self, group: Any, local_rank: int | None) -> str:
        """Only where CUDA is already initialised and the device is beyond doubt. The current one is per thread."""
        cuda = getattr(self._torch, "cuda", None)
        if cuda is None or not cuda.is_initialized():
            return ""
        bound = getattr(group, "bound_device_id", None)
        index = cuda.current_device() if bound is None else bound.index
        if bound is None and index != local_rank and cuda.device_count() > 1:
            return ""
        uuid = str(getattr(cuda.get_device_properties(index), "uuid", ""))
        return uuid and f"GPU-{uuid}"  # as DCGM spells it


def _runs(ranks: list[int]) -> list[list[int]]:
    """[first, count, step] for each evenly spaced run, so that a large group takes a few bytes."""
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][1] == 1:
            runs[-1][1:] = 2, rank - runs[-1][0]
        elif runs and rank == runs[-1][0] + runs[-1][1] * runs[-1][2]:
            runs[-1][1] += 1
        else:
            runs.append([rank, 1, 1])
    return runs
