"""Leaves a mark when a rank is sent SIGTERM, which tells the ranks that a launcher stops from the one that died."""

import contextlib
import faulthandler
import functools
import os
import signal
from collections.abc import Callable
from typing import Any

from fr_exporter.files import open_descriptor
from fr_exporter.probe.channel import channel
from fr_exporter.stats.layout import TERMINATED_SUFFIX

_marker: tuple[int, os.stat_result] | None = None
_in_the_slot = False


def mark_on_arrival() -> None:
    """Arms the mark, but only if SIGTERM would end the process anyway. faulthandler writes the stack from C and raises
    the signal again. `signal.getsignal` shows no change, and a handler that is set later replaces this one."""
    global _marker, _in_the_slot
    if _marker is not None or channel.path is None or os.getpid() == 1 or not _ends_the_process():
        return
    path = channel.path + TERMINATED_SUFFIX
    descriptor = open_descriptor(path, os.O_WRONLY | os.O_CREAT)
    _marker = (descriptor, os.fstat(descriptor))
    channel.after_renewal = functools.partial(_point_at, path)
    faulthandler.register(signal.SIGTERM, file=descriptor, all_threads=False, chain=True)
    _in_the_slot, unregister = True, faulthandler.unregister
    for name in ("register", "unregister"):
        setattr(faulthandler, name, _stepping_aside(getattr(faulthandler, name), unregister))


def _stepping_aside(function: Callable[..., Any], unregister: Callable[[int], object]) -> Callable[..., Any]:
    """Wraps a faulthandler function so that it first frees SIGTERM's one slot for the program."""

    @functools.wraps(function)
    def wrapper(signum: int, *args: Any, **kwargs: Any) -> Any:
        global _in_the_slot
        if signum == signal.SIGTERM and _in_the_slot:
            _in_the_slot = False
            handler = signal.getsignal(signal.SIGTERM)
            unregister(signal.SIGTERM)  # puts the default back, over any handler set since
            if handler not in (signal.SIG_DFL, None):
                with contextlib.suppress(ValueError):  # off the main thread
                    signal.signal(signal.SIGTERM, handler)
        return function(signum, *args, **kwargs)

    return wrapper


def _ends_the_process() -> bool:
    """Whether SIGTERM has its default action. It asks the kernel, which also knows the handlers of C libraries."""
    with open("/proc/self/status", "rb") as status:
        masks = [int(line.split()[1], 16) for line in status if line.startswith((b"SigCgt:", b"SigIgn:"))]
    return len(masks) == 2 and not any(mask >> (signal.SIGTERM - 1) & 1 for mask in masks)


def _point_at(path: str) -> None:
    global _marker
    with contextlib.suppress(OSError):
        if _marker is not None and os.path.samestat(os.fstat(_marker[0]), _marker[1]):
            other = open_descriptor(path, os.O_WRONLY | os.O_CREAT)
            os.dup2(other, _marker[0], inheritable=False)
            os.close(other)
            _marker = (_marker[0], os.fstat(_marker[0]))


# A forked child inherits the handler, and its SIGTERM is not the rank's.
os.register_at_fork(after_in_child=functools.partial(_point_at, os.devnull))
