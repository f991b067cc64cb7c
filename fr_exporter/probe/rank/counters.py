"""Reads one world's groups and counters, and finds out whether its recorders can be read at all."""

from collections.abc import Hashable, Mapping
from typing import Any

from fr_exporter.backends import Backend
from fr_exporter.probe.channel import Channel
from fr_exporter.probe.rank.callers import Callers
from fr_exporter.probe.torch.groups import GroupBackend, Groups
from fr_exporter.probe.torch.recorders import Recorders, Status
from fr_exporter.torch_settings import DEFAULT_ENTRIES, SIZE

_FAILURES_IN_A_ROW = 5
_OFF = f"the Flight Recorder is off: set {SIZE[0]}={DEFAULT_ENTRIES} before torch starts"


class Counters:
    """One world's counters. One thread reads them, and replaces each attribute whole so that the sampler can look any
    time."""

    def __init__(self, recorders: Recorders, groups: Groups, channel: Channel, earlier: Status) -> None:
        """`earlier` has the counters that the process's earlier worlds left in the recorders."""
        self.recorders, self.groups = recorders, groups
        self.callers = Callers()
        self.ring_size = recorders.ring_size()
        self.backends: list[Backend] = []  # those of a device first
        self.status: Status = {}
        self.calls: dict[str, int] = {}  # by "backend:name": the group's own sequence number
        self.state, self.problem = "on", ""  # or "off", or "unavailable", with the reason
        self.earlier = {backend: set(ids) for backend, ids in earlier.items()}
        self._channel = channel
        self._parts: list[GroupBackend] = []
        self._rows: list[dict[str, Any]] = []
        self._failures = 0

    @property
    def readable(self) -> bool:
        return self.state == "on" and bool(self.backends) and not self._failures

    @property
    def declared(self) -> dict[str, Any]:
        """What the rank's identity says of its groups."""
        earlier = {backend: sorted(ids) for backend, ids in self.earlier.items()}
        return {"groups": self._rows, "background": self._background_keys(), "earlier_ids": earlier}

    @property
    def by_group(self) -> dict[Hashable, object]:
        """The recorders' counters by backend and pg_id, and the groups' own numbers by key."""
        status = {(backend, pg_id): own for backend, ids in self.status.items() for pg_id, own in ids.items()}
        return dict([*status.items(), *self.calls.items()])

    @property
    def background(self) -> set[Hashable]:
        """Those keys of `by_group` that say nothing of the training."""
        ids = ((backend, pg_id) for backend, own in self.callers.background.items() for pg_id in own)
        return {*ids, *self._background_keys()}

    @property
    def background_on_devices(self) -> set[str]:
        """The names of such groups."""
        background = self.callers.background
        return {name for row in self.backends if row.on_device for name in background.get(row.name, {}).values()}

    @property
    def unfinished(self) -> bool:
        return any(own[0] != own[2] for ids in self.of_training(self.status).values() for own in ids.values())

    def calls_of(self, backend: Backend) -> int:
        return sum(number for key, number in self.calls.items() if key.startswith(f"{backend.name}:"))

    def of_training(self, status: Status) -> Status:
        return _without(status, self.callers.background)

    def read(self, groups: bool = True) -> bool:
        """Reads the counters. Returns False if there is no new reading."""
        if self.state == "unavailable":
            return False
        try:
            # Counters first: a group's own number may then be ahead of them, but never behind.
            status, recording = self.recorders.status(self.backends)
            parts, calls = self.groups.read() if groups else (self._parts, self.calls)
            if parts != self._parts:
                self._adopt(parts)
                status, recording = self.recorders.status(self.backends)
                again, calls = self.groups.read()
                if again != parts or self.state == "unavailable":  # groups are still being made
                    return False
        except Exception as error:  # once may be a group that went away as we looked
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW:
                self._stand_down(f"cannot read torch {self.recorders.version}'s recorder: {error!r}")
            return False
        self._failures = 0
        self.status, self.calls = _without(status, self.earlier), calls
        # A first NCCL collective can wait for its communicator before the recorder hears of it.
        off = bool(self.backends) and not recording and (self.ring_size == 0 or max(calls.values(), default=0) > 1)
        self.state, self.problem = ("off", _OFF) if off else ("on", "")
        if off:
            self._channel.warn("recorder", _OFF)
        return True

    def _adopt(self, parts: list[GroupBackend]) -> None:
        readable = [part for part in parts if not part.problem]
        self._parts, self._rows = parts, [part.row for part in readable]
        self.backends = sorted({part.backend for part in readable}, key=lambda row: (not row.on_device, row.name))
        for part in parts:
            # The training runs on the device, so what is left would show a hung job as healthy.
            if part.problem and (not readable or (part.backend.on_device and part.backend.binding)):
                self._stand_down(part.problem)
                return
            if part.problem:
                self._channel.warn("backend", f"{part.problem}; a hang in such a group will not be seen")

    def _stand_down(self, problem: str) -> None:
        self.state, self.problem = "unavailable", problem
        self._channel.drop("probe", f"{problem}; standing down")

    def _background_keys(self) -> list[str]:
        return sorted(f"{backend}:{name}" for backend, ids in self.callers.background.items() for name in ids.values())


def _without(status: Status, left_out: Mapping[str, Any]) -> Status:
    return {
        backend: {i: own for i, own in ids.items() if i not in left_out[backend]} if left_out.get(backend) else ids
        for backend, ids in status.items()
    }
