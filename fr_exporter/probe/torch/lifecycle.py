"""Begins a session with each world, and ends it when the world is destroyed or reconfigured, or with the process."""

import atexit
import functools
import os
import sys
import threading
import time
from types import ModuleType
from typing import Any, NamedTuple

from fr_exporter.backends import Backend
from fr_exporter.probe.channel import channel
from fr_exporter.probe.imports import when_imported
from fr_exporter.probe.rank import exit_status, sigterm, startup
from fr_exporter.probe.rank.counters import Counters
from fr_exporter.probe.rank.failure import describe_failure
from fr_exporter.probe.rank.session import Session
from fr_exporter.probe.rank.uncaught import reported_failure
from fr_exporter.probe.threads import UnlistedThread
from fr_exporter.probe.torch import callsites, worker_stacks
from fr_exporter.probe.torch.groups import Groups
from fr_exporter.probe.torch.identity import describe
from fr_exporter.probe.torch.label import Agreement, Label, derived
from fr_exporter.probe.torch.recorders import Recorders, Status
from fr_exporter.probe.torch.wrapping import around
from fr_exporter.stats.layout import STATUS_SUFFIX

_LOOK_SECONDS = 1.0


class _Left(NamedTuple):
    at: float
    failing: bool  # an exception was on its way


class _Torch(NamedTuple):
    recorders: Recorders
    groups: Groups


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.session: Session | None = None
        self.agreement: Agreement | None = None
        self.group_id: int | None = None  # not the group itself: a reference would keep its connections open
        self.left: _Left | None = None
        self.epoch = 0
        self.backends: set[Backend] = set()  # that earlier worlds used
        self.exit_armed = False
        self.exited = False

    def reset(self) -> None:
        """Resets the state in a forked child, which has no heartbeat thread and is no rank unless it makes a world."""
        _State.__init__(self)


_state = _State()
os.register_at_fork(after_in_child=_state.reset)


def follow(c10d: ModuleType) -> None:
    recorders = Recorders()
    torch = _Torch(recorders, Groups(c10d, recorders))
    original = getattr(c10d, "_update_default_pg", None)
    if callable(original):  # both init and destroy look it up when they run, however the user imported them

        @functools.wraps(original)
        def update(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            _reconcile(torch, sys.exc_info()[1] is not None)
            return result

        c10d._update_default_pg = update  # type: ignore[attr-defined]
    else:
        UnlistedThread(lambda: _keep_looking(torch)).start()
    torch.groups.watch_creation()
    _watch_reconfiguration(torch, getattr(c10d, "ProcessGroup", None))
    with channel.guard("hook"):
        callsites.watch_groups(c10d, _current)
        callsites.watch_graphs(_current)
        when_imported("torch.utils.data._utils.signal_handling", worker_stacks.watch_workers)
    _reconcile(torch, False, in_use=True)


def report_until_joined() -> None:
    if not _state.epoch:
        startup.begin()


def _current() -> Session | None:
    return None if _state.left or _state.exited else _state.session


def _watch_reconfiguration(torch: _Torch, group_class: Any) -> None:
    if callable(original := getattr(group_class, "reconfigure", None)):

        @functools.wraps(original)
        def reconfigure(group: Any, opts: Any) -> Any:
            work = original(group, opts)
            with channel.guard("probe"), _state.lock:
                if is_world := group is torch.groups.default() and not _state.exited:
                    _leave(False)
                torch.groups.reconfigured(group)
                if is_world:  # every member is given the same id and handles
                    _begin(torch, group, derived(opts.uuid, sorted(opts.handles)), {}, True, reconfigured=True)
            return work

        group_class.reconfigure = reconfigure


def _keep_looking(torch: _Torch) -> None:
    while not _state.exited:
        time.sleep(_LOOK_SECONDS)
        _reconcile(torch, False, in_use=True)


def _reconcile(torch: _Torch, failing: bool, in_use: bool = False) -> None:
    with channel.guard("probe"), _state.lock:
        group = torch.groups.default()
        group_id = None if group is None else id(group)
        if group_id == _state.group_id or _state.exited:
            return
        _state.group_id = group_id
        _leave(failing)
        if group is not None:
            torch.groups.forget()
            place = (torch.groups.store(group), int(group.rank()), int(group.size()))
            agreement = _state.agreement = Agreement(*place, first_world=_state.epoch == 0)
            session = _begin(torch, group, agreement.reach(), _left_over(torch), in_use)
            agreement.follow(lambda label: session.heartbeat.relabel(label.fields))


def _begin(torch: _Torch, group: Any, label: Label, earlier: Status, in_use: bool, **more: object) -> Session:
    _state.epoch += 1
    counters = Counters(torch.recorders, torch.groups, channel, earlier)
    identity: dict[str, Any] = describe(group, _state.epoch) | label.fields | more
    identity |= startup.joined(identity["rank"], identity["size"])
    _state.session, _state.left = Session(identity, counters), None
    _arm_exit()
    _state.session.begin(in_use=in_use)
    sigterm.mark_on_arrival()
    return _state.session


def _leave(failing: bool) -> None:
    if _state.session and _state.left is None:
        _state.left = _Left(time.time(), failing)
        _state.session.end(_state.left.at, {})
        _state.backends.update(_state.session.heartbeat.counters.backends)
    if _state.agreement:
        _state.agreement.stop()


def _left_over(torch: _Torch) -> Status:
    """The counters that earlier worlds have left in the recorders."""
    if _state.epoch:
        with channel.guard("probe"):
            recorders = torch.recorders
            return recorders.status(_state.backends.union(filter(recorders.has, torch.groups.known_backends())))[0]
    return {}


def _arm_exit() -> None:
    if not _state.exit_armed:
        _state.exit_armed = True
        atexit.register(_exit)
        around(sys, "excepthook", _uncaught)  # `init_process_group` wraps it too
        processes = sys.modules.get("multiprocessing.process")
        if processes and processes.parent_process():  # a forked child runs no atexit, and a spawned one hides its error
            sys.modules["multiprocessing.util"].Finalize(None, _exit, exitpriority=0)


def _uncaught(*_: object) -> None:
    """Runs before the job's own `atexit` handlers, which may block."""
    if _state.session and not _state.exited and (failure := reported_failure()):
        _publish_failure(_state.session, failure)


def _publish_failure(session: Session, failure: dict[str, Any]) -> None:
    if _state.left is None:
        session.ending.publish(time.time(), failure)
    elif _state.left.failing:  # `finally: destroy_process_group()` is when its peers lost it
        session.ending.publish(_state.left.at, failure)


def _exit() -> None:
    """Publishes the end and stops the threads. One that woke inside torch while Python finalises would abort the
    process."""
    with channel.guard("probe"), _state.lock:
        if _state.session is None or _state.exited:
            return
        _state.exited = True
        failure = describe_failure(sys.exc_info()[1] or getattr(sys, "last_value", None))
        if _state.left is None:
            _state.session.end(time.time(), failure)
        elif failure:
            _publish_failure(_state.session, failure)
        if _state.agreement:
            _state.agreement.stop()
        if channel.path:
            exit_status.write_at_exit(channel.path + STATUS_SUFFIX)
