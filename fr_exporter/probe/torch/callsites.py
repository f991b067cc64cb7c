"""Wraps torch's calls that make groups and CUDA graphs, and reports them to the current probe session."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from fr_exporter.probe.imports import when_imported
from fr_exporter.probe.rank.session import Session
from fr_exporter.probe.torch import cuda
from fr_exporter.probe.torch.captures import captures
from fr_exporter.probe.torch.wrapping import After, around

Current = Callable[[], Session | None]
_GRAPH_CLASSES = {"torch.cuda.graphs": "CUDAGraph", "torch.accelerator.graphs": "Graph", "torch.xpu.graphs": "XPUGraph"}


def watch_groups(c10d: ModuleType, current: Current) -> None:
    """Wraps the making and destroying of groups. It wraps inner functions, since users import the public ones by
    name."""

    def new_group(ranks: Any = None, *args: Any, use_local_synchronization: bool = False, **kwargs: Any) -> After:
        session = None if isinstance(ranks, Iterator) else current()  # reading it would leave nothing for torch
        return session.meetings.new_group(ranks, use_local_synchronization) if session else None

    def split(parent: Any, *args: Any, **kwargs: Any) -> After:
        return session.meetings.of_group("split_group", parent) if (session := current()) else None

    def shut_down(group: Any) -> After:
        if session := current():
            session.gpu.marks.detach(group)
            return session.meetings.of_group("destroy_process_group", group)
        return None

    def register(name: str, group: Any) -> After:
        if (session := current()) and session.gpu.on:  # the job does not have the group yet
            session.gpu.marks.attach(group, str(name))
        return None

    around(c10d, "_new_group_with_tag", new_group)
    around(c10d, "_register_process_group", register)
    around(getattr(c10d, "ProcessGroup", None), "split_group", split)
    around(getattr(c10d, "ProcessGroup", None), "shutdown", shut_down)


def watch_graphs(current: Current) -> None:
    """Wraps graph captures and replays. torch's own hooks are newer than graphs, and run only once a capture is
    live."""

    def begin(graph: Any, *args: Any, **kwargs: Any) -> After:
        captures.begin(graph)
        handled = sys.exc_info()[1]
        if session := current():
            session.gpu.replays.begin_capture(graph)

        def end_if_refused() -> None:
            if sys.exc_info()[1] is not handled and not cuda.is_capturing():
                captures.end(graph)

        return end_if_refused

    def end(graph: Any) -> After:
        def ended() -> None:
            captures.end(graph)
            if session := current():
                session.gpu.replays.end_capture(graph)

        return ended

    def replay(graph: Any) -> After:
        return session.gpu.replays.replay(graph, marking=session.gpu.on) if (session := current()) else None

    def wrap(class_name: str, module: ModuleType) -> None:
        graph_class = getattr(module, class_name, None)
        # Where it exists, `capture_end` begins with it, and a program may call it in place of that.
        ending = "capture_end_pre" if hasattr(graph_class, "capture_end_pre") else "capture_end"
        for name, before in (("capture_begin", begin), (ending, end), ("replay", replay)):
            around(graph_class, name, before)

    captures.changes += cuda.is_started()  # the probe was attached late, and may have missed one
    for module_name, class_name in _GRAPH_CLASSES.items():
        when_imported(module_name, functools.partial(wrap, class_name))
