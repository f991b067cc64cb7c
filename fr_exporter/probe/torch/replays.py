"""Counts the replays of CUDA graphs that hold collectives, of which the recorder sees nothing."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from fr_exporter.probe.torch import cuda
from fr_exporter.probe.torch.captures import captures
from fr_exporter.probe.torch.groups import Groups
from fr_exporter.probe.torch.marks import GroupCounter, Marks, Places


class Replays:
    """The methods are called by the job's own threads."""

    def __init__(self, groups: Groups, marks: Marks) -> None:
        self.lanes: dict[str, GroupCounter] = {}  # by the group's key; replaced and never changed
        self.marked: dict[str, int] = {}  # by lane: the last replay that has a mark at its end
        self._groups, self._marks = groups, marks
        self._graphs: weakref.WeakKeyDictionary[Any, tuple[GroupCounter, ...]] = weakref.WeakKeyDictionary()
        self._before: dict[str, int] | None = None
        self._device: int | None = None

    def begin_capture(self, graph: Any) -> None:
        self._graphs.pop(graph, None)
        self._before = self._numbers()

    def end_capture(self, graph: Any) -> None:
        """Notes which groups the graph holds. A captured collective raises its group's number on every backend."""
        before, self._before = self._before, None
        if before is not None and (keys := [key for key, n in self._numbers().items() if n > before.get(key, 0)]):
            self.lanes = {key: GroupCounter(f"graph:{key}") for key in keys} | self.lanes
            self._graphs[graph] = tuple(self.lanes[key] for key in keys)
            if cuda.is_started():  # a replay needs no current device, and may find it at 0
                self._device = sys.modules["torch"].cuda.current_device()

    def has_collectives(self, graph: Any) -> bool:
        return graph in self._graphs

    def replay(self, graph: Any, *, marking: bool) -> Callable[[], None] | None:
        """Returns what to do once torch has launched it."""
        if not (lanes := self._graphs.get(graph)) or captures.active:
            return None
        for lane in lanes:
            lane.count += 1
        if not marking or self._marks.problem:
            return None
        if self._marks.device is None:
            self._marks.device = self._device
        places = tuple((lane.name, lane.count) for lane in lanes)
        self._put(places, ends=False)
        return lambda: self._put(places, ends=True)

    def _put(self, places: Places, ends: bool) -> None:
        try:
            if self._marks.charged(1, self._marks.put, places, ends) and ends:
                self.marked = self.marked | dict(places)
        except Exception as error:
            self._marks.fail(error)

    def _numbers(self) -> dict[str, int]:
        parts, calls = self._groups.read()
        return {part.key: calls[part.key] for part in parts if part.backend.on_device and part.key in calls}
