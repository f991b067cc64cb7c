"""Reads this process's process groups from the private tables of `distributed_c10d`."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from fr_exporter import backends
from fr_exporter.backends import Backend
from fr_exporter.probe.torch.recorders import Recorders

_CREATION_SECONDS = 1.0


class GroupBackend(NamedTuple):
    """One backend of one process group."""

    backend: Backend
    device: Any  # to ask for its sequence number by; None where it keeps none
    row: dict[str, Any]  # as published
    problem: str = ""  # why its calls cannot be read

    @property
    def key(self) -> str:
        return f"{self.backend.name}:{self.row['name']}"


class Groups:
    def __init__(self, c10d: ModuleType, recorders: Recorders) -> None:
        self._c10d: Any = c10d
        self._recorders = recorders
        self._creating_since: float | None = None
        self._parts: dict[tuple[int, str], list[GroupBackend]] = {}  # by id(), since a reference keeps connections open
        self._bases: dict[str, int] = {}  # by key: the sequence number at which this world began
        self._unplaced: set[tuple[int, str]] = set()  # groups whose members are no longer what torch's table says
        self._hook_ids = {id(group): number for number, group in enumerate(self._hooks)}
        self._hooks_made = len(self._hook_ids)

    def default(self) -> Any:
        group = self._c10d._world.default_pg
        return None if isinstance(group, int) else group

    def named(self) -> list[tuple[Any, str]]:
        return [(group, str(name)) for group, name in self._c10d._world.pg_names.items() if not isinstance(group, int)]

    def name(self, group: Any) -> str:
        return str(self._c10d._world.pg_names.get(group, ""))

    def store(self, group: Any) -> Any:
        """The group's store. A shrunk group becomes the default before the tables know it."""
        known = self._c10d._world.pg_map.get(group)
        return known[1] if known else getattr(group, "get_group_store", lambda: None)()

    def watch_creation(self) -> None:
        """Wraps the making of groups. It wraps inner functions, since users import `split_group` itself by name."""
        self._wrap(self._c10d, "_new_process_group_helper", self._creation)
        self._wrap(getattr(self._c10d, "ProcessGroup", None), "split_group", self._creation)
        self._wrap(self._c10d, "_maybe_attach_flight_recorder", self._hooking)

    @property
    def creating(self) -> bool:
        """Whether a group is being made just now, which writes to maps that a read of the counters walks without a
        lock. It is true only briefly, since a rank that waits in `new_group` must still be seen."""
        since = self._creating_since
        return since is not None and time.monotonic() - since < _CREATION_SECONDS

    def known_backends(self) -> list[Backend]:
        """The table's rows that hold for this release of torch."""
        rows = {self._find(row.name) for row in backends.BACKENDS}
        return [row for row in rows if self._can_hook or not row.hooked]

    def forget(self) -> None:
        """Drops what is known of the groups. A new world reuses the old one's names, and perhaps its addresses."""
        self._parts, self._bases, self._unplaced = {}, {}, set()

    def reconfigured(self, group: Any) -> None:
        """Notes that a group has new members. For the default group, ranks are renumbered and a new world begins."""
        names = list(self._c10d._world.pg_names.items())
        if group is self.default():
            self._parts, self._bases = {}, {}
            self._unplaced = {(id(other), name) for other, name in names if other is not group}
            self._bases = self.read()[1]
        else:
            self._unplaced = self._unplaced | {(id(own), name) for own, name in names if own is group}

    def read(self) -> tuple[list[GroupBackend], dict[str, int]]:
        """Every part, and by its key the sequence number of those that keep one."""
        world, known = self._c10d._world, {}
        calls: dict[str, int] = {}
        for group, name in list(world.pg_names.items()):
            key = (id(group), name)
            if isinstance(group, int) or key in self._unplaced:
                continue
            if (parts := self._parts.get(key)) is None:
                if not (members := self.members(group)):
                    continue
                parts = list(self._split(group, name, members))
            known[key] = [_with_current_timeout(group, part) for part in parts]
            for part in parts:
                if part.device is not None:
                    calls[part.key] = _sequence_number(group, part.device) - self._bases.get(part.key, 0)
        self._parts = known
        return [part for parts in known.values() for part in parts], calls

    @property
    def _hooks(self) -> Any:
        return getattr(self._c10d._world, "pg_flight_recorder_hooks", {})

    @property
    def _can_hook(self) -> bool:
        return hasattr(self._c10d._world, "pg_flight_recorder_hooks")

    def _find(self, name: str) -> Backend:
        return backends.find(name, name not in getattr(self._c10d, "_FR_SELF_RECORDING_BACKENDS", (name,)))

    def members(self, group: Any) -> list[int]:
        """The group's members. After a shrink or a reconfiguration, torch's table still has the default group's old
        ones."""
        if group is self.default():
            return list(range(group.size()))
        table = self._c10d._world.pg_group_ranks.get(group, {})
        return sorted(table, key=table.__getitem__)

    def on_cuda(self, group: Any) -> Backend | None:
        """The group's CUDA backend. Gloo does not count, though it takes CUDA tensors."""
        kinds = (_backend_of(group, device)[1] for device in group._device_types if device.type == "cuda")
        rows = (self._find(kind) for kind in kinds if kind not in backends.SILENT)
        return next((row for row in rows if row.on_device), None)

    def _split(self, group: Any, name: str, members: list[int]) -> Iterator[GroupBackend]:
        seen = set(backends.SILENT)
        for device in group._device_types:
            instance, kind = _backend_of(group, device)
            if kind in seen:
                continue
            seen.add(kind)
            backend = self._find(kind)
            row = {
                "backend": kind,
                "hooked": backend.hooked,
                "name": str(name),
                "desc": str(getattr(group, "group_desc", ""))[:64],
                "members": as_runs(members),
                "timeout": _timeout(instance),
                "id": self._hook_ids.get(id(group)) if backend.hooked else getattr(instance, "uid", None),
            }
            problem = self._problem(group, backend)
            yield GroupBackend(backend, device if not problem and _is_numbered(group, device) else None, row, problem)
        if seen == set(backends.SILENT) and group is self.default():  # such as a Python subclass; it is not idle
            problem = f"torch {self._recorders.version} does not record the default group's backend"
            yield GroupBackend(backends.find("", hooked=True), None, {"name": str(name)}, problem)

    def _problem(self, group: Any, backend: Backend) -> str:
        torch = f"torch {self._recorders.version}"
        if not self._recorders.has(backend) or (backend.hooked and not self._can_hook):
            return f"{torch} has no recorder for the backend {backend.name}" + (
                backend.remedy and f": {backend.remedy}"
            )
        if backend.hooked and group not in self._hooks and self._recorders.ring_size():
            return f"{torch} does not record a group of {backend.name} that `shrink_group` or the like has made"
        return ""

    @staticmethod
    def _wrap(owner: Any, name: str, around: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        if callable(original := getattr(owner, name, None)):

            @functools.wraps(original)
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                with around():
                    return original(*args, **kwargs)

            setattr(owner, name, wrapper)

    @contextlib.contextmanager
    def _creation(self) -> Iterator[None]:
        self._creating_since = time.monotonic()
        try:
            yield
        finally:
            self._creating_since = None

    @contextlib.contextmanager
    def _hooking(self) -> Iterator[None]:
        """Tracks the id of each hook that is made. A hook's `pg_id` is its place among all that the process has made,
        and torch tells it nowhere."""
        before = len(self._hooks)
        with self._creation():
            yield
        if len(self._hooks) > before:
            alive = [id(group) for group in list(self._hooks)]
            self._hook_ids = {key: self._hook_ids[key] for key in alive if key in self._hook_ids} | {
                alive[-1]: self._hooks_made
            }
            self._hooks_made += 1


def _backend_of(group: Any, device: Any) -> tuple[Any, str]:
    instance = group._get_backend(device)
    instance = getattr(instance, "wrapped_pg", instance)  # TORCH_DISTRIBUTED_DEBUG=DETAIL
    return instance, instance.name() if hasattr(instance, "name") else ""


def _sequence_number(group: Any, device: Any) -> int:
    return int(group._get_backend(device)._get_sequence_number_for_group())


def _is_numbered(group: Any, device: Any) -> bool:
    """Whether the backend keeps a sequence number. It is asked once, since an exception from C++ is slow."""
    try:
        return _sequence_number(group, device) >= 0
    except (RuntimeError, AttributeError):
        return False


def _with_current_timeout(group: Any, part: GroupBackend) -> GroupBackend:
    """After `set_timeout`, which torchtitan calls, the entries of a hooked backend still have the first timeout."""
    if not part.backend.hooked or part.device is None:
        return part
    timeout = _timeout(_backend_of(group, part.device)[0])
    return part if timeout == part.row.get("timeout") else part._replace(row=part.row | {"timeout": timeout})


def _timeout(instance: Any) -> float | None:
    try:
        return float(instance.options._timeout.total_seconds())
    except (RuntimeError, AttributeError):
        return None


def as_runs(ranks: list[int]) -> list[list[int]]:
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
