"""Records every `plan()` of a planner class and its subclasses. Wrapping it is the only way to see early failures."""

import functools
import threading
import time
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from fr_exporter.probe.channel import channel
from fr_exporter.probe.sources.plans import record_plan

_Class = TypeVar("_Class", bound=type)

_WRAPPED = "_fr_exporter_wrapped"
_TECHNIQUE = "_fr_exporter_technique"

_planning: set[tuple[int, int]] = set()  # thread and planner, so that `super().plan()` is no second plan


def register_planner(planner: _Class, technique: str = "none") -> _Class:
    """Records each `plan()` of this class and its subclasses under `technique`. It can be a class decorator."""
    with channel.guard("hook"):
        _watch(planner)
        setattr(planner, _TECHNIQUE, technique)
    return planner


def watch_torchrec(planners: ModuleType) -> None:
    _watch(planners.EmbeddingShardingPlanner)


def _watch(planner: Any) -> None:
    if not callable(getattr(planner, "plan", None)):
        raise TypeError(f"{planner!r} has no plan()")
    _wrap_family(planner)
    if not getattr(planner.__init_subclass__, _WRAPPED, False):
        _wrap_future_subclasses(planner)


def _wrap_family(planner: Any) -> None:
    owner = next(base for base in planner.__mro__ if "plan" in vars(base))
    plan = vars(owner)["plan"]
    if not isinstance(plan, FunctionType):
        raise TypeError(f"{planner.__name__}.plan is not a plain method")
    # By identity: another decorator's `functools.wraps` copies the mark along with the rest.
    if getattr(plan, _WRAPPED, None) is not plan:
        planner.plan = _recorded(plan if owner is planner else _inherited(planner, plan))
    for subclass in type.__subclasses__(planner):
        _wrap_family(subclass)


def _inherited(planner: Any, found: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps the method order of a class that takes `plan` from a mixin."""

    @functools.wraps(found)
    def plan(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return super(planner, self).plan(*args, **kwargs)

    return plan


def _recorded(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def plan(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return _run(original, self, args, kwargs)

    setattr(plan, _WRAPPED, plan)
    return plan


def _run(plan: Callable[..., Any], planner: object, args: Any, kwargs: Any) -> Any:
    """Runs and records a plan. It is outside the wrapper, since cloudpickle copies the globals that a method uses."""
    key = (threading.get_ident(), id(planner))
    if key in _planning:
        return plan(planner, *args, **kwargs)
    name, technique = type(planner).__name__, getattr(type(planner), _TECHNIQUE, "none")
    began = time.perf_counter()
    try:
        _planning.add(key)
        result = plan(planner, *args, **kwargs)
    except BaseException as error:
        record_plan(name, time.perf_counter() - began, technique, error)
        raise
    finally:
        _planning.discard(key)
    record_plan(name, time.perf_counter() - began, technique)
    return result


def _wrap_future_subclasses(planner: Any) -> None:
    own = vars(planner).get("__init_subclass__")

    def init_subclass(subclass: Any, /, **kwargs: Any) -> None:
        (own.__get__(None, subclass) if own else super(planner, subclass).__init_subclass__)(**kwargs)
        _wrap_subclass(subclass)

    setattr(init_subclass, _WRAPPED, True)
    planner.__init_subclass__ = classmethod(init_subclass)


def _wrap_subclass(subclass: type) -> None:
    with channel.guard("hook"):
        _wrap_family(subclass)
