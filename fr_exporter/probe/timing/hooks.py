"""Connects torch's calls to the step timer of the current world."""

import atexit
import functools
import gc
import os
import sys
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.imports import when_imported
from fr_exporter.probe.timing.interception import After, Before, Methods, Operators, callback, intercept_for_good
from fr_exporter.probe.timing.timer import StepTimer
from fr_exporter.probe.timing.waits import Waits
from fr_exporter.probe.torch.captures import captures
from fr_exporter.probe.torch.groups import Groups
from fr_exporter.probe.torch.wrapping import hide_from_compiler
from fr_exporter.stats.layout import TIMING_FOLDER

SWITCH = "FR_EXPORTER_STEP_TIMING"
_LOADERS = {  # the class of each loader's iterator, by its module
    "torch.utils.data.dataloader": "_BaseDataLoaderIter",
    "grain._src.python.dataset.transformations.prefetch": "ThreadPrefetchDatasetIterator",
}

# Methods of ProcessGroup, under the names of all releases.
_COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "barrier", "broadcast", "reduce", "scatter"),
    *("gather", "gather_single", "gather_into_tensor", "alltoall", "alltoall_base", "all_to_all_single"),
    *("allgather", "allgather_coalesced", "_allgather_base", "allgather_into_tensor_coalesced"),
    *("all_gather_single", "all_gather_single_coalesced", "reduce_scatter", "_reduce_scatter_base"),
    *("reduce_scatter_tensor_coalesced", "reduce_scatter_single", "reduce_scatter_single_coalesced"),
)
_GROUP_METHODS: dict[str, Before] = dict.fromkeys(_COLLECTIVES, Waits.collective) | {
    "monitored_barrier": Waits.blocking_collective,
    "send": Waits.send,
    "recv": Waits.receive,
    "recv_anysource": Waits.receive_from_any,
}


class _Hooks:
    """Calls that come a few times a step are intercepted for good. The rest are only while they are needed."""

    def __init__(self) -> None:
        self.timer: StepTimer | None = None
        torch = self._torch = sys.modules["torch"]
        c10d = torch._C._distributed_c10d
        self._calls, self._waits = Methods(self._fail), Methods(self._fail)
        for name, method in _GROUP_METHODS.items():
            self._calls.add(c10d.ProcessGroup, name, functools.partial(self._group_call, name, method))
        self._waits.add(c10d.ProcessGroup, "_end_coalescing", self._while_traced(Waits.end_of_batch))
        self._waits.add(c10d.Work, "wait", self._while_traced(Waits.work_wait))
        self._waits.add(torch.cuda.Stream, "wait_event", self._while_traced(Waits.stream_wait))
        self._waits.add(torch.cuda.Event, "wait", self._while_traced(Waits.event_wait))
        functional_wait = self._while_traced(Waits.functional_wait)
        self._operators = Operators("_c10d_functional", ("wait_tensor", "wait_tensors"), functional_wait, self._fail)

        buffers = self._while_traced(Waits.blocking_collective)  # DDP's, at the start of each forward pass
        intercept_for_good(torch.distributed, "_broadcast_coalesced", buffers, self._fail)
        intercept_for_good(torch.autograd, "_engine_run_backward", self._backward, self._fail)
        intercept_for_good(torch.cuda.CUDAGraph, "replay", self._replay, self._fail)
        for module, iterator in _LOADERS.items():
            when_imported(module, functools.partial(self._watch_loaders, iterator))
        when_imported("torch.optim.optimizer", self._watch_optimizers)
        self.explicit_step = callback(self._explicit_step, self._fail)
        self._collection = callback(self._note_collection, self._fail)
        hide_from_compiler(self._on_collection)
        gc.callbacks.append(self._on_collection)
        atexit.register(self._leave_the_collector)
        os.register_at_fork(after_in_child=self._forget)

    def update(self) -> None:
        timer = self.timer
        trace = timer.trace if timer else None
        self._calls.install(bool(trace or (timer and timer.period)))
        self._waits.install(bool(trace))
        self._operators.install(("CUDA" if trace.clock.on_device else "CPU") if trace else None)

    def _forget(self) -> None:
        self.timer = None

    def _fail(self, error: Exception) -> None:
        if self.timer:
            self.timer.fail(error)

    def _running(self) -> StepTimer | None:
        """None also during a capture, and while torch.compile runs the job's code on fake tensors."""
        compiling = getattr(self._torch.compiler, "_is_compiling_flag", False)
        return self.timer if self.timer and self.timer.on and not compiling and not captures.active else None

    def _while_traced(self, method: Before) -> Before:
        def before(*args: Any, **kwargs: Any) -> After:
            timer = self._running()
            return _in_a_trace(timer, method, *args, **kwargs) if timer else None

        return before

    def _group_call(self, name: str, method: Before, group: Any, *args: Any, **kwargs: Any) -> After:
        if (timer := self._running()) is None:
            return None
        after = _in_a_trace(timer, method, group, *args, **kwargs)
        return _then_count(timer, after, lambda: (id(group), name, _caller()))

    def _backward(self, *args: Any, **kwargs: Any) -> After:
        if (timer := self._running()) is None:
            return None
        after = _in_a_trace(timer, Waits.backward, *args, **kwargs)
        # With gradient accumulation, only the last pass of a step calls DDP's collectives.
        before = timer.sequence_numbers() if timer.period and not timer.period.length else 0
        return _then_count(timer, after, lambda: ("backward", timer.sequence_numbers() > before))

    def _replay(self, graph: Any) -> After:
        if (timer := self._running()) is None:
            return None
        if timer.trace and timer.has_collectives(graph):
            timer.trace.opaque = True
        return _then_count(timer, None, lambda: id(graph))

    def _watch_loaders(self, iterator: str, module: ModuleType) -> None:
        def before(batches: Any) -> After:
            return timer.next_batch(batches) if (timer := self._running()) else None

        intercept_for_good(getattr(module, iterator, None), "__next__", before, self._fail)

    def _watch_optimizers(self, module: ModuleType) -> None:
        def after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
            if timer := self._running():
                timer.optimizer_step(optimizer)
            elif self.timer and self.timer.on and captures.active:
                self.timer.optimizer_captured()

        module.register_optimizer_step_post_hook(callback(after_step, self._fail))

    def _explicit_step(self) -> None:
        if timer := self._running():
            timer.explicit_step()

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if info["generation"]:  # the youngest's are many, and too short to hold a step up
            self._collection(phase)

    def _note_collection(self, phase: str) -> None:
        if self.timer and self.timer.on:
            self.timer.collection(phase)

    def _leave_the_collector(self) -> None:
        """Its last runs come when the interpreter has cleared the modules."""
        if self._on_collection in gc.callbacks:
            gc.callbacks.remove(self._on_collection)


def _in_a_trace(timer: StepTimer, method: Before, /, *args: Any, **kwargs: Any) -> After:
    trace, waits = timer.trace, timer.waits
    return trace.before_a_call(method, waits, *args, **kwargs) if trace and waits else None


def _then_count(timer: StepTimer, after: After, describe: Callable[[], Hashable]) -> After:
    if timer.period is None:
        return after

    def count(result: Any) -> None:
        if after:
            after(result)
        timer.note_call(describe)

    return count


def _caller() -> Hashable:
    """The line outside torch and the probe that made the call."""
    frame: Any = sys._getframe()
    while frame.f_back and ("/torch/" in (file := frame.f_code.co_filename) or TIMING_FOLDER in file):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


_hooks: _Hooks | None = None


def begin(groups: Groups, epoch: int, has_collectives: Callable[[Any], bool]) -> StepTimer | None:
    """For a new world, on the thread that made it. `has_collectives` is asked of a CUDA graph."""
    global _hooks
    if os.environ.get(SWITCH, "").strip().lower() not in ("off", "0", "false"):
        with channel.guard("timing"):
            hooks = _hooks = _hooks or _Hooks()
            hooks.timer = StepTimer(groups, epoch, has_collectives, hooks.update)
            hooks.update()
            return hooks.timer
    return None


def step() -> None:
    """Call it at the end of each training step, on every rank, where the probe does not find the steps by itself."""
    if _hooks:
        _hooks.explicit_step()
