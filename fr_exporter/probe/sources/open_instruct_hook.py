"""Records the weight syncs of an unmodified open-instruct, which logs four statistics and drops the actors' times."""

import functools
import inspect
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.sources.sync_running import running
from fr_exporter.probe.sources.sync_totals import record_weight_sync

_SYNC_PARAMETERS = ["broadcast_refs", "vllm_engines", "actor_manager", "progress", "inflight_updates"]
_WAIT_PARAMETERS = ["ray_refs", "desc", "enable", "timeout"]


@dataclass(eq=False)
class _Sync:
    refs: object
    engines: Any
    actor_seconds: Any = None
    failed_actors: list[str] = field(default_factory=list)


_current = threading.local()  # it syncs in a thread of its own, while others use the same function to wait


def watch_open_instruct(grpo_utils: ModuleType) -> None:
    utils: Any = getattr(grpo_utils, "utils", None)
    sync, wait = getattr(grpo_utils, "perform_weight_sync", None), getattr(utils, "ray_get_with_progress", None)
    if sync and wait and (_parameters(sync), _parameters(wait)) == (_SYNC_PARAMETERS, _WAIT_PARAMETERS):
        vars(grpo_utils)["perform_weight_sync"], utils.ray_get_with_progress = _recorded(sync), _watched(wait)
    else:
        channel.warn("open_instruct", "open-instruct's weight syncs are not recorded: its functions have changed")


def _parameters(function: Any) -> list[str]:
    plain = inspect.isfunction(function) and not inspect.iscoroutinefunction(function)
    return list(inspect.signature(function).parameters) if plain else []


def _recorded(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def perform_weight_sync(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(_SYNC_PARAMETERS, args, strict=False)) | kwargs
        sync = _current.sync = _Sync(given.get("broadcast_refs"), given.get("vllm_engines"))
        began = time.perf_counter()
        try:
            running.begin(sync)
            result = original(*args, **kwargs)
        except BaseException:
            record_weight_sync(time.perf_counter() - began, failed=True, failed_actors=sync.failed_actors.copy())
            raise
        else:
            with channel.guard("weight_sync"):
                record_weight_sync(result[0]["time/weight_sync"], sync.actor_seconds)
            return result
        finally:
            _current.sync = None
            running.end(sync)

    return perform_weight_sync


def _watched(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def ray_get_with_progress(*args: Any, **kwargs: Any) -> Any:
        sync: _Sync | None = getattr(_current, "sync", None)
        if sync is None:
            return original(*args, **kwargs)
        refs = args[0] if args else kwargs.get("ray_refs")
        broadcast = refs is sync.refs
        if isinstance(refs, Iterator):  # can be read only once, so the real function gets a new one
            refs = list(refs)
            args, kwargs = ((iter(refs), *args[1:]), kwargs) if args else (args, kwargs | {"ray_refs": iter(refs)})
        with channel.guard("weight_sync"):
            _show_awaited(sync, refs, broadcast)
        result = original(*args, **kwargs)
        if broadcast:
            with channel.guard("weight_sync"):
                _, sync.actor_seconds = result
        return result

    return ray_get_with_progress


def _show_awaited(sync: _Sync, refs: Any, broadcast: bool) -> None:
    """Shows which engines the sync waits for. After the broadcast, each call goes to every engine in turn."""
    engines = 0 if broadcast else len(sync.engines)
    if engines and len(refs) % engines == 0:
        actors = [f"engine-{index % engines}" for index in range(len(refs))]
    else:
        actors = [f"{'' if broadcast else 'call-'}{index}" for index in range(len(refs))]
    futures = [ref.future() for ref in refs]
    running.wait_for(sync, actors)
    for actor, future in zip(actors, futures, strict=True):
        future.add_done_callback(functools.partial(_arrived, sync, actor))


def _arrived(sync: _Sync, actor: str, future: Any) -> None:
    with channel.guard("weight_sync"):
        if not future.cancelled() and future.exception():
            sync.failed_actors.append(actor)
    running.arrived(sync, actor)
