"""Runs inside the trainer and publishes raw facts. Nothing here raises into the caller.

Under `fr-exporter run` every Python process imports this package, so each name is loaded on first use.
"""

TYPE_CHECKING = False  # importing `typing` would cost more than the rest of this file
if TYPE_CHECKING:
    from fr_exporter.probe.boot import start
    from fr_exporter.probe.pause import expected_pause
    from fr_exporter.probe.sources.event_cache import record_event_cache
    from fr_exporter.probe.sources.planner_hook import register_planner
    from fr_exporter.probe.sources.plans import record_plan
    from fr_exporter.probe.sources.sync_timer import weight_sync
    from fr_exporter.probe.sources.sync_totals import record_weight_sync
    from fr_exporter.probe.timing.hooks import step

__all__ = [
    "expected_pause",
    "record_event_cache",
    "record_plan",
    "record_weight_sync",
    "register_planner",
    "start",
    "step",
    "weight_sync",
]

_HOMES = {
    "expected_pause": "pause",
    "record_event_cache": "sources.event_cache",
    "record_plan": "sources.plans",
    "record_weight_sync": "sources.sync_totals",
    "register_planner": "sources.planner_hook",
    "start": "boot",
    "step": "timing.hooks",
    "weight_sync": "sources.sync_timer",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(__import__(f"{__name__}.{_HOMES[name]}", fromlist=[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
