"""Arms the hooks that measure TorchRec, open-instruct and the CUDA event cache. Each loads only when it is needed."""

from types import ModuleType

from fr_exporter.probe.imports import when_imported

_armed: set[str] = set()


def attach() -> None:
    """Starts no thread and opens no stats file. A second call arms only what has been switched on since."""
    if _first_time("torchrec"):
        when_imported("torchrec.distributed.planner.planners", _watch_torchrec)


def _first_time(source: str) -> bool:
    first = source not in _armed
    _armed.add(source)
    return first


def _watch_torchrec(planners: ModuleType) -> None:
    from fr_exporter.probe.planner_hook import watch_torchrec

    watch_torchrec(planners)
