"""Polls the GPU for the marks that it has reached, on its own thread since a CUDA call can block."""

import math
import os
import random
import threading
import time
from bisect import bisect_left
from collections import defaultdict, deque
from typing import Any, NamedTuple

from fr_exporter.probe.rank.stack import position
from fr_exporter.probe.threads import UnlistedThread
from fr_exporter.probe.torch import cuda
from fr_exporter.probe.torch.captures import captures
from fr_exporter.probe.torch.groups import Groups
from fr_exporter.probe.torch.marks import Mark, Marks, others_are_calling
from fr_exporter.probe.torch.replays import Replays

SWITCH = "FR_EXPORTER_GPU_MARKS"
LOOK_SECONDS = 0.05
_SLOW_LOOK_SECONDS = 0.4
_MOST_A_LOOK = 0.005  # one that took longer has run a garbage collection, which the job would have had anyway
_MANY_UNREAD = 128  # marks, whose events are then worth collecting
_FRESH_SECONDS = 2.0
_WORKING_SECONDS = 3.0  # a default stream that gets through what it held in this time is working
_STILL_SECONDS = 0.002  # a thread that stays in one instruction for this long, with its GPU behind, waits for the GPU
_JOIN_SECONDS = 1.0


class _Stream(NamedTuple):
    """The default stream, during one stall."""

    progress: int
    state: str  # idle, working or stuck
    marked_at: float = 0.0
    event: int = 0


class GpuWatch:
    def __init__(self, groups: Groups, identity: dict[str, Any]) -> None:
        self.on = os.environ.get(SWITCH, "").strip().lower() not in ("off", "0", "false") and not cuda.is_rocm()
        self.marks = Marks(groups)
        self.replays = Replays(groups, self.marks)
        self.uuid = ""
        self.training = threading.get_ident()  # the thread that trains
        self.cpu = 0.0
        self.thread = UnlistedThread(self._run)
        self._local_rank = identity.get("local_rank")
        self._started = False
        self._stopping = False
        self._wake = threading.Event()
        self._asleep = False  # until the heartbeat has something for it
        self._rng = random.Random()  # the module's own is the job's, which may have seeded it
        self._device: int | None = None
        self._runtime: cuda.Runtime | None = None
        self._blind = False  # CUDA cannot be asked
        self._stalled_at: int | None = None  # the heartbeat's progress
        self._stream: _Stream | None = None
        self._queue: deque[tuple[Any, ...]] = deque()  # marks in order, from the first that is not reached
        self._unreached: dict[int, list[Any]] = defaultdict(list)  # their events, by stream
        self._first: Mark | None = None
        self._finished: dict[str, int] = {}  # replays, by lane
        self._looked_at = time.monotonic()
        self._groups = groups
        self._captures_seen = captures.changes  # at the last query
        self._may_record = True

    def begin(self, *, in_use: bool) -> None:
        """Hooks the world's groups. Call it on the thread that made the world, or that attached the probe to it."""
        if self.on and self.marks.can_hook:
            if in_use and others_are_calling():
                self.marks.fail(RuntimeError("another thread was in torch.distributed when the probe was attached"))
            for group, name in self._groups.named():
                self.marks.attach(group, name)

    def beat(self, progress: int, idle: float, *, may_record: bool) -> None:
        self._may_record = may_record
        self._stalled_at = progress if idle else None
        if not self._started and cuda.is_started():
            self._started = True
            self.thread.start()
        elif self._asleep and self._pause() is not None:
            self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        self.thread.join(_JOIN_SECONDS)
        self.marks.problem = "off"
        self.marks.detach()  # a group that outlives the interpreter could not let go of a Python function

    def replay_counts(self) -> dict[str, tuple[int, int | None]]:
        """By group: how many were launched, and how many have finished where that can be known."""
        marked = {} if self._blind else self.replays.marked
        return {
            key: (count, self._finished.get(lane.name, 0) if marked.get(lane.name, 0) == count else None)
            for key, lane in self.replays.lanes.items()
            for count in (lane.count,)
        }

    def reading(self, progress: int) -> dict[str, Any] | None:
        """The GPU's state for a rank that stands still. None if the rank has no GPU."""
        if not self._started:
            return None
        if self.marks.device_error:
            return {"marks": "device_error", "error": self.marks.device_error, "stream": "unknown"}
        if self.on and (captures.active or captures.changes != self._captures_seen) and not self._blind:
            return {"marks": "capturing", "stream": "unread"}
        if not self.on or self._blind or self._device is None:
            return {"marks": "failed" if self.on else "rocm" if cuda.is_rocm() else "off", "stream": "unknown"}
        marks, first, stream = self.marks, self._first, self._stream
        known = marks.complete_since < math.inf and marks.can_hook
        stale = bool(self._queue or marks.unread) and time.monotonic() - self._looked_at > _FRESH_SECONDS
        return {
            "marks": marks.problem
            or ("old" if not marks.can_hook else "blocked" if stale else "on" if known else "busy"),
            "complete_since": marks.complete_since if known else None,
            "unreached": first and {"called_at": first.called_at, "ends": first.ends},
            "stream": stream.state if stream and stream.progress == progress else "unread",
        }

    def _run(self) -> None:
        while not self._stopping:
            try:
                self._look()
            except Exception as error:
                self._blind = True
                self.marks.fail(error)
                return
            pause = self._pause()
            self._asleep = pause is None
            self._wake.wait(pause)
            self._wake.clear()

    def _pause(self) -> float | None:
        """Until the next look. None where a job that runs needs none."""
        if self._samples_waits:  # often, and unevenly, so as not to keep time with the job's steps
            return LOOK_SECONDS * self._rng.uniform(0.5, 1.5)
        if (until := self._until_a_try()) < 2 * _SLOW_LOOK_SECONDS:
            return until if until > 0 else min(LOOK_SECONDS - until, _SLOW_LOOK_SECONDS)
        if self._stalled_at is not None:
            return _SLOW_LOOK_SECONDS
        has_work = self.replays.lanes or len(self.marks.unread) + len(self._queue) >= _MANY_UNREAD
        return _SLOW_LOOK_SECONDS if has_work or self._device is None else None

    def _look(self) -> None:
        marks, before, unread = self.marks, self._looked_at, len(self.marks.unread)
        with captures.querying() as allowed:
            if allowed:
                self._query()
        if self._first and self._samples_waits and self._training_thread_waits():
            marks.allowance.waited_for_the_gpu(min(self._looked_at - before, 1.5 * LOOK_SECONDS))
        if self._until_a_try() <= 0:
            marks.come_back_soon()
        cpu, self.cpu = self.cpu, time.thread_time()
        if unread and self._stalled_at is None:  # it holds the GIL for much of its time
            marks.allowance.spend(min(self.cpu - cpu, _MOST_A_LOOK), self._first is not None)

    @property
    def _samples_waits(self) -> bool:
        return self.marks.allowance.needs_waits and not self.marks.problem and self._stalled_at is None

    def _until_a_try(self) -> float:
        """Of marks that the job could not afford."""
        waits_for_one = self.marks.problem == "busy" and self._stalled_at is None
        if not waits_for_one or self.training != threading.main_thread().ident:
            return math.inf
        return self.marks.allowance.next_try(now := time.time()) - now

    def _training_thread_waits(self) -> bool:
        before = (position(self.training), len(self.marks.unread))
        time.sleep(_STILL_SECONDS)
        return before[0] is not None and before == (position(self.training), len(self.marks.unread))

    def _query(self) -> None:
        changes = captures.changes
        self._find_device()
        if self._runtime:
            self._read_marks(self._runtime)
            if (progress := self._stalled_at) is not None:
                self._read_stream(self._runtime, progress)
        self._captures_seen = changes

    def _find_device(self) -> None:
        device = self.marks.device
        if device is None and (self._device is None or self._stalled_at is not None):
            device = cuda.device_in_use(self._local_rank)
        if device is not None and device != self._device:
            self.uuid = cuda.uuid_of(device)
            self._runtime = cuda.Runtime(device) if self.on else None
            self._device = device

    def _read_marks(self, runtime: cuda.Runtime) -> None:
        unread, queue = self.marks.unread, self._queue
        while unread and len(queue) < self.marks.MOST_HELD:
            queue.append(mark := unread.popleft())
            self._unreached[mark[1]].append(mark[0])
        self._looked_at = time.monotonic()
        for events in filter(None, self._unreached.values()):
            count = len(events)
            if not runtime.reached(events[-1].cuda_event):  # a stream runs in order
                count = bisect_left(events, True, hi=count - 1, key=lambda event: not runtime.reached(event.cuda_event))
            del events[:count]
        while queue:
            event, stream, _, places, ends, group = queue[0]
            if not (events := self._unreached[stream]) or events[0] is not event:
                self.marks.spare.append(event)
                if ends:
                    self._finished |= dict(places)
            elif group in self.marks.background:  # it was made before that was known
                del events[0]
            else:
                break
            queue.popleft()
        self._first = Mark(*queue[0]) if queue else None

    def _read_stream(self, runtime: cuda.Runtime, progress: int) -> None:
        """Tells whether a busy default stream is hung or working, by whether it gets past an event of ours."""
        now, known = time.monotonic(), self._stream if self._stream and self._stream.progress == progress else None
        if known and known.event and not runtime.reached(known.event):
            if now - known.marked_at >= _WORKING_SECONDS:
                self._stream = known._replace(state="stuck")
        elif known and now - known.marked_at < _SLOW_LOOK_SECONDS:
            return
        elif not runtime.has_work():
            self._stream = _Stream(progress, "idle", now)
        elif self._first or not self._may_record:  # a mark tells more, and recording can block on a full queue
            self._stream = _Stream(progress, "stuck", now)
        else:
            self._stream = _Stream(progress, "stuck", now)  # for as long as the recording blocks
            state = "working" if known and (known.event or known.state == "idle") else "stuck"
            self._stream = _Stream(progress, state, now, runtime.mark_the_end())
