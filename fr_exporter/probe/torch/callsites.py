"""Hands the job's graphs, and the groups that it makes and destroys, to the session that is current."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from fr_exporter.probe.imports import when_imported
from fr_exporter.probe.rank.session import Session
from fr_exporter.probe.torch.wrapping import After, around

Current = Callable[[], Session | None]


def watch_groups(c10d: ModuleType, current: Current) -> None:
    """Wraps only what callers look up as they run, since users import the public functions by name."""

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
    """torch's own hooks for graphs are newer than graphs, and run only once a capture is live."""

    def begin(graph: Any, *args: Any, **kwargs: Any) -> After:
        return session.gpu.replays.begin_capture(graph) if (session := current()) else None

    def end(graph: Any) -> After:
        session = current()
        return (lambda: session.gpu.replays.end_capture(graph)) if session else None

    def replay(graph: Any) -> After:
        return session.gpu.replays.replay(graph, marking=session.gpu.on) if (session := current()) else None

    def wrap(graphs: ModuleType) -> None:
        # Where it exists, `capture_end` begins with it, and a program may call it in place of that.
        ending = "capture_end_pre" if hasattr(graphs.CUDAGraph, "capture_end_pre") else "capture_end"
        for name, before in (("capture_begin", begin), (ending, end), ("replay", replay)):
            around(graphs.CUDAGraph, name, before)

    when_imported("torch.cuda.graphs", wrap)
