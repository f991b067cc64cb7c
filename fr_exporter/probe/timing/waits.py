"""Finds the calls of a traced step that make the compute stream wait for communication, and their groups.

Each public method is the `Before` of an intercepted call.
"""

import contextlib
import sys
import zlib
from typing import Any

from fr_exporter.probe.timing.interception import After, OnError, callback
from fr_exporter.probe.timing.trace import PEER, WORK, Activity, GroupInfo, TraceRecorder
from fr_exporter.probe.torch.groups import Groups


class GroupTable:
    """Holds no group, since a reference would keep its connections open."""

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self._known: dict[tuple[int, str], tuple[GroupInfo, list[int]]] = {}

    def info(self, group: Any) -> GroupInfo:
        return self._row(group)[0]

    def world_size(self) -> int:
        return int(self._groups.default().size())

    def world_rank(self, group: Any, group_rank: int) -> int | None:
        members = self._row(group)[1]
        return members[group_rank] if 0 <= group_rank < len(members) else None

    def sequence_numbers(self) -> dict[GroupInfo, int]:
        numbers = {}
        for group, _ in self._groups.named():
            with contextlib.suppress(RuntimeError):  # a backend that keeps none
                numbers[self.info(group)] = int(group._get_sequence_number_for_group())
        return numbers

    def _row(self, group: Any) -> tuple[GroupInfo, list[int]]:
        name = self._groups.name(group)
        if (row := self._known.get((id(group), name))) is None:
            members = self._groups.members(group)
            label = zlib.crc32(name.encode()) << 20 | (members[0] if members else 0)
            info = GroupInfo(label, str(getattr(group, "group_desc", ""))[:64], len(members))
            row = self._known[id(group), name] = (info, members)
        return row


class Waits:
    def __init__(self, trace: TraceRecorder, table: GroupTable, on_error: OnError) -> None:
        self._trace, self._table, self._on_error = trace, table, on_error
        self._first_numbers = self._numbers = table.sequence_numbers()
        self._called: set[GroupInfo] = set()  # from Python, since the numbers were read
        self._works: dict[int, Activity] = {}  # by id(), since a work keeps its tensors
        self._half_awaited = 0  # the id() of a blocking call's work
        self._latest: Activity | None = None
        self._unawaited: GroupInfo | None = None
        self._on_a_side_stream: GroupInfo | None = None
        self._first_transfers: dict[GroupInfo, list[tuple[int, bool]]] = {}  # until a group's first wait
        self._settled: set[GroupInfo] = set()

    def finish(self) -> None:
        """Ranks of one role call each group equally often. The groups' own numbers count calls from C++ too."""
        numbers = self._table.sequence_numbers()
        for group in {activity for activity in self._trace.activities if isinstance(activity, GroupInfo)}:
            self._trace.calls[group] = numbers.get(group, 0) - self._first_numbers.get(group, 0)

    def collective(self, group: Any, *args: Any, **kwargs: Any) -> After:
        options = kwargs.get("opts", args[-1] if args else None)
        return self._collective(group, blocks=not kwargs.get("async_op", getattr(options, "asyncOp", True)))

    def blocking_collective(self, group: Any, *args: Any, **kwargs: Any) -> After:
        return self._collective(group, blocks=True)

    def send(self, group: Any, *args: Any, **kwargs: Any) -> After:
        return self._transfer(group, args[1] if len(args) > 1 else -1, sending=True)

    def receive(self, group: Any, *args: Any, **kwargs: Any) -> After:
        return self._transfer(group, args[1] if len(args) > 1 else -1, sending=False)

    def receive_from_any(self, group: Any, *args: Any, **kwargs: Any) -> After:
        return self._transfer(group, -1, sending=False)

    def end_of_batch(self, *args: Any, **kwargs: Any) -> After:
        return self._remember_work if self._trace.is_of_the_training() else None

    def work_wait(self, work: Any, *args: Any, **kwargs: Any) -> After:
        if not self._trace.is_of_the_training():
            return None
        if id(work) == self._half_awaited:
            self._half_awaited = 0
            return self._resume_work
        activity = self._works.pop(id(work), None) or self._called_from_cpp() or self._latest
        if activity == PEER:
            self._find_upstream()
        elif activity == self._unawaited:
            self._unawaited = None
        return self._wait(activity)

    def functional_wait(self, *args: Any, **kwargs: Any) -> After:
        return self._wait(self._called_from_cpp() or self._latest) if self._trace.is_of_the_training() else None

    def stream_wait(self, stream: Any, *args: Any, **kwargs: Any) -> After:
        """A wait for another stream is taken for communication once the step has called a collective on one."""
        trace = self._trace
        if self._on_a_side_stream and trace.is_of_the_training() and trace.clock.is_compute_stream(stream):
            return self._stamp_around(self._on_a_side_stream)
        return None

    def event_wait(self, event: Any, stream: Any = None) -> After:
        return self.stream_wait(stream)

    def backward(self, outputs: Any, *args: Any, **kwargs: Any) -> After:
        """DDP waits in C++, in a callback at the end of the pass. Callbacks run in order, so one that is queued as the
        pass begins runs just before DDP's."""
        compiled = getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)
        root = getattr(outputs[0], "grad_fn", None) if outputs else None
        if root is None or compiled or not kwargs.get("accumulate_grad") or not self._trace.is_of_the_training():
            return None
        self._called_from_cpp()
        self._unawaited = None
        ends: list[After] = []

        def before_other_callbacks() -> None:
            if group := self._called_from_cpp() or self._unawaited:
                ends.append(self._stamp_around(group))

        def queue(gradients: Any) -> None:
            engine = sys.modules["torch"].autograd.Variable._execution_engine
            engine.queue_callback(callback(before_other_callbacks, self._on_error))

        def after(result: Any) -> None:
            hook.remove()
            for end in filter(None, ends):
                end(None)

        hook = root.register_prehook(callback(queue, self._on_error))
        return after

    def _collective(self, group: Any, *, blocks: bool) -> After:
        if not self._trace.is_of_the_training():
            return None
        info = self._latest = self._table.info(group)
        self._called.add(info)
        if not self._trace.clock.is_compute_stream(None):
            self._on_a_side_stream = info
            return self._remember_work
        if not blocks:
            self._unawaited = info
            return self._remember_work
        end = self._stamp_around(info)

        def after(work: Any) -> None:
            if work is not None and end:  # torch waits for it next, which is the rest of the same wait
                self._half_awaited = id(work)
            elif end:
                end(None)

        return after

    def _transfer(self, group: Any, group_rank: int, *, sending: bool) -> After:
        if not self._trace.is_of_the_training():
            return None
        info, self._latest = self._table.info(group), PEER
        self._called.add(info)
        if (peer := self._table.world_rank(group, group_rank)) is not None:
            self._trace.transfers[peer, sending] += 1
            if info not in self._settled:
                self._first_transfers.setdefault(info, []).append((peer, sending))
        return self._remember_work

    def _find_upstream(self) -> None:
        """A pipeline's later stages begin by only receiving, whereas the members of a ring send as well."""
        for group, transfers in self._first_transfers.items():
            self._settled.add(group)
            if self._trace.upstream is None and not any(sending for _, sending in transfers):
                self._trace.upstream = transfers[0][0]
        self._first_transfers = {}

    def _remember_work(self, work: Any) -> None:
        if work is not None and self._latest:
            self._works[id(work)] = self._latest

    def _called_from_cpp(self) -> GroupInfo | None:
        """The group, if any, that has had a collective since the last look and none from Python."""
        before, self._numbers = self._numbers, self._table.sequence_numbers()
        called, self._called = self._called, set()
        for group, number in self._numbers.items():
            if number != before.get(group, 0) and group not in called:
                self._latest = group
                return group
        return None

    def _wait(self, activity: Activity | None) -> After:
        if activity is None:
            return None
        if self._trace.clock.is_compute_stream(None):
            return self._stamp_around(activity)
        if isinstance(activity, GroupInfo):
            self._on_a_side_stream = activity
        return None

    def _stamp_around(self, activity: Activity) -> After:
        return self._resume_work if self._trace.begin(activity) else None

    def _resume_work(self, result: Any) -> None:
        self._trace.resume(WORK)
