"""Marks: an untimed event on the stream just before each collective, which tells later whether the GPU has got there.

This runs on the job's own threads, inside its collectives. It never waits. It queries an event only in a job that is so
busy that it matters whether the GPU is behind.
"""

import functools
import itertools
import math
import sys
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from fr_exporter.probe import main_thread
from fr_exporter.probe.channel import channel
from fr_exporter.probe.rank.allowance import Allowance
from fr_exporter.probe.rank.stack import stacks, walk
from fr_exporter.probe.torch import cuda
from fr_exporter.probe.torch.captures import captures
from fr_exporter.probe.torch.groups import Groups
from fr_exporter.probe.torch.wrapping import hide_from_compiler

T = TypeVar("T")

_HOOK_ID = -(1 << 62)  # hooks run in the order of their ids, and a mark must be older than the recorder's entry
_UNTIMED_SECONDS = 4e-6  # of a call: what it takes torch to enter the hook, and a share of the timing itself
_TIMED_EVERY = 17  # calls, since timing one takes longer than marking it. A prime seldom keeps time with a job's steps
_FIRST_RETRY_SECONDS = 1.0
_NEAR_FRAMES = 8
_CALLING = ("/torch/distributed/", "/torch/autograd/", "/torch/_ops.py")
_INSIDE_A_CALL = ("/distributed_c10d.py", "/torch/_ops.py", "/fr_exporter/probe/")


class GroupCounter:
    """Counts one group's collectives, in the same way on every member."""

    def __init__(self, name: str, mixed: bool = False, has_event_cache: bool = False) -> None:
        self.name = name
        self.mixed = mixed  # the group has a backend for the CPU as well
        self.has_event_cache = has_event_cache  # whose estimate needs the time of each call
        self.background = False  # a background thread uses the group, so its calls leave no marks
        self.count = 0  # of replays
        self.threads: set[int] = set()


Places = tuple[tuple[str, int], ...]  # of a replay: its number in the lane of each group that its graph holds


class Mark(NamedTuple):
    """Marks are kept as plain tuples of these fields, which the garbage collector does not track. Thousands of tracked
    objects a second would set off a full collection every few seconds."""

    event: Any
    stream: int
    called_at: float  # on the recorder's clock
    places: Places
    ends: bool  # it follows a graph's replay, whereas all others precede something
    group: str | None  # the name of the group whose call it precedes


class Marks:
    MOST_HELD = 4096

    def __init__(self, groups: Groups) -> None:
        torch = self._torch = sys.modules["torch"]
        self._binding = torch._C
        self.device: int | None = None
        self.unread: deque[tuple[Any, ...]] = deque()
        self.background: set[str] = set()  # the names of the groups that a background thread uses
        self.spare: list[Any] = []  # events that have been reached
        self.complete_since = 0.0  # every call from this time on has a mark
        self.device_error = ""
        self.problem = ""  # "busy", "failed" or "off", while there are no marks
        self.allowance = Allowance(time.perf_counter())
        self._call_times: dict[int, deque[float]] = defaultdict(functools.partial(deque, maxlen=self.MOST_HELD))
        self._newest: Any = None  # the event of the last mark
        self._gpu_is_behind = False
        self._is_timed = itertools.cycle([False] * (_TIMED_EVERY - 1) + [True])
        self._streams: dict[int, Any] = {}
        self._hooked: weakref.WeakKeyDictionary[Any, GroupCounter] = weakref.WeakKeyDictionary()
        self._lanes: dict[str, GroupCounter] = {}  # by the group's name
        self._groups, self._numbers = groups, itertools.count()
        self._retry_at, self._retry_after = 0.0, _FIRST_RETRY_SECONDS
        names = getattr(getattr(torch._C._distributed_c10d, "HookOpName", None), "__members__", {})
        self._unrecorded = {names[name].value for name in ("SPLIT", "NEW_WINDOW", "RECONFIGURE") if name in names}
        self.can_hook = bool(names)

    def attach(self, group: Any, name: str) -> None:
        """Hooks a group. No thread may be calling it, since torch walks its hooks without a lock."""
        wanted = self.can_hook and not self.problem and group not in self._hooked
        if wanted and (backend := self._groups.on_cuda(group)):
            hide_from_compiler(self._before_call)
            hide_from_compiler(self._leave_if_outside)
            lane = GroupCounter(name, len(group._device_types) > 1, backend.events == "cache")
            self._hooked[group] = self._lanes[name] = lane
            group.register_pre_hook(_HOOK_ID, functools.partial(self._before_call, lane))

    def detach(self, only: Any = None) -> None:
        """Unhooks groups, never from inside the hook. A group that another living thread has called keeps an idle
        hook."""
        if self._hooked and not others_are_calling():
            others = stacks().keys()
            for group, lane in list(self._hooked.items()):
                if (only is None or group is only) and lane.threads.isdisjoint(others):
                    group.unregister_pre_hook(_HOOK_ID)
                    del self._hooked[group]
                    self._lanes.pop(lane.name, None)

    def set_background(self, names: set[str]) -> None:
        self.background = names
        for lane in list(self._lanes.values()):
            if lane.background and lane.name not in names:  # its calls so far have no marks
                self.complete_since = math.inf
            lane.background = lane.name in names

    def put(self, places: Places = (), ends: bool = False, group: str | None = None) -> bool:
        """Records a mark on the current stream, and returns whether it did. Torch's own call has just emptied the
        processor's caches, so each further function that this calls takes about a microsecond."""
        if self.device is None or self.problem or len(self.unread) >= self.MOST_HELD:
            self.complete_since = math.inf
            return False
        raw = self._binding._cuda_getCurrentRawStream(self.device)
        if raw and self._binding._cuda_isCurrentStreamCapturing():  # by code that uses none of torch's graph classes
            return False
        if raw not in self._streams:
            self._streams[raw] = self._torch.cuda.current_stream(self.device)
        event = self._newest = self.spare.pop() if self.spare else cuda.event(self.device, next(self._numbers))
        called_at = time.time()
        event.record(self._streams[raw])
        self.unread.append((event, raw, called_at, places, ends, group))
        if called_at < self.complete_since:
            self.complete_since = called_at
        return True

    def charged(self, calls: int, mark: Callable[..., T], *args: Any) -> T:
        """Leaves a mark, and pays for so many `calls` like it."""
        if self._newest is None or not self.allowance.is_short:
            self._gpu_is_behind = False
        elif (pending := captures.is_pending(self._newest)) is not None:
            self._gpu_is_behind = pending
        began = time.perf_counter()
        result = mark(*args)
        now = time.perf_counter()
        self.allowance.spend_on_calls(calls, now - began + _UNTIMED_SECONDS, now, self._gpu_is_behind)
        if self.allowance.overdrawn and not self.problem:
            self.problem = "busy"
        return result

    def take_call_times(self) -> dict[int, list[float]]:
        """When each thread has called since this was last asked, for the event cache's estimate."""
        taken = self._call_times
        return {thread: list(taken.pop(thread)) for thread in list(taken)}

    def come_back_soon(self) -> None:
        """Called by the probe's thread, where the main thread trains. Only that one can safely register the hooks."""
        hide_from_compiler(main_thread.ENTRY)
        main_thread.call_soon(self._come_back)

    def _come_back(self) -> None:
        with channel.guard("gpu"):
            interrupted = [code.co_filename for code, _ in walk(sys._getframe(1).f_back, _NEAR_FRAMES)]
            # A function of torch's that runs its own bytecode is before its call into C++, or past it.
            callers = interrupted[1:] if interrupted and interrupted[0].endswith(_INSIDE_A_CALL[:2]) else interrupted
            inside = any(place in file for file in callers for place in _INSIDE_A_CALL)
            if self.problem == "busy" and not inside and not others_are_calling():
                self.allowance.renew(time.perf_counter())
                self.problem, self.complete_since = "", math.inf
                self._retry_after = _FIRST_RETRY_SECONDS
                try:
                    for group, name in self._groups.named():
                        self.attach(group, name)
                except Exception as error:  # a group without a hook would pass for one whose marks are all reached
                    self.fail(error)

    def fail(self, error: Exception) -> None:
        if found := cuda.device_error(error):
            self.device_error = found
            channel.warn(
                "device", f"this rank's GPU has failed with {found}; the probe only noticed it", harmless=False
            )
        else:
            channel.drop("gpu", error)
        self.problem, self.complete_since = "failed", math.inf

    def _before_call(self, lane: GroupCounter, call: Any) -> None:
        try:
            lane.threads.add(get_ident())
            if self.problem:
                self.complete_since = math.inf
                self._leave_soon(time.perf_counter())
            elif not (captures.begun and captures.active):
                if lane.has_event_cache:
                    self._call_times[get_ident()].append(time.monotonic())
                if next(self._is_timed):
                    self.charged(_TIMED_EVERY, self._mark_call, lane, call)
                else:
                    self._mark_call(lane, call)
        except Exception as error:
            self.fail(error)

    def _mark_call(self, lane: GroupCounter, call: Any) -> None:
        if lane.background or call.name.value in self._unrecorded:
            return
        if lane.mixed or self.device is None:
            tensors = call.input_tensors or call.output_tensors
            if tensors and not tensors[0].is_cuda:
                return
            if tensors and self.device is None:
                self.device = tensors[0].get_device()
        self.put((), False, lane.name)

    def _leave_soon(self, now: float) -> None:
        """Uses `sys.setprofile` to unregister the hook after the collective returns. It does not in a backward pass,
        whose thread may run no other Python and would keep the profile function for good."""
        if now >= self._retry_at and sys.getprofile() is None and self._torch._C._current_graph_task_id() < 0:
            self._retry_at, self._retry_after = now + self._retry_after, 2 * self._retry_after
            sys.setprofile(self._leave_if_outside)

    def _leave_if_outside(self, frame: FrameType | None, event: str, argument: object) -> None:
        while frame and frame.f_code is not Marks._before_call.__code__:
            frame = frame.f_back
        if frame is None:
            sys.setprofile(None)
            with channel.guard("gpu"):
                self.detach()


def others_are_calling() -> bool:
    """Whether another thread may be inside a collective, or waits for a backward pass that may be."""
    return any(place in stack[0][0].co_filename for stack in stacks().values() for place in _CALLING)
