"""Arms the hooks that measure TorchRec, open-instruct and the CUDA event cache. Each loads only when it is needed."""

import os
from types import ModuleType

from fr_exporter.probe.channel import channel
from fr_exporter.probe.imports import when_imported

_armed: set[str] = set()


def attach() -> None:
    """Opens no stats file. A second call arms only what has been switched on since."""
    if _first_time("torchrec"):
        when_imported("torchrec.distributed.planner.planners", _watch_torchrec)
    if switched_on("FR_EXPORTER_OPEN_INSTRUCT") and _first_time("open_instruct"):
        when_imported("open_instruct.grpo_utils", _watch_open_instruct)
    if switched_on("FR_EXPORTER_COUNT_EVENTS") and _first_time("event_counter"):
        with channel.guard("event_counter"):
            from fr_exporter.probe.sources.event_counter import load

            load()


def switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def _first_time(source: str) -> bool:
    first = source not in _armed
    _armed.add(source)
    return first


def _watch_torchrec(planners: ModuleType) -> None:
    from fr_exporter.probe.sources.planner_hook import watch_torchrec

    watch_torchrec(planners)


def _watch_open_instruct(grpo_utils: ModuleType) -> None:
    from fr_exporter.probe.sources.open_instruct_hook import watch_open_instruct

    watch_open_instruct(grpo_utils)
