"""Recognises the program's own Python handlers for SIGTERM."""

import _signal  # type: ignore[import-not-found]
import functools
import os
import signal
from collections import deque
from collections.abc import Iterable
from types import CodeType, FunctionType, MethodType

_MOST_WRAPPERS = 8
_known: deque[CodeType] = deque(maxlen=8)  # a handler often replaces itself first, so earlier ones count too
os.register_at_fork(after_in_child=_known.clear)


def note_sigterm_handler() -> None:
    """Runs none of the program's code."""
    handler: object = _signal.getsignal(signal.SIGTERM)  # `signal` would try to make an enum of it
    for _ in range(_MOST_WRAPPERS):
        if isinstance(handler, functools.partial):
            handler = handler.func
        elif isinstance(handler, MethodType):
            handler = handler.__func__
        elif not isinstance(handler, FunctionType):
            handler = type(handler).__call__ if callable(handler) else None
        elif "__wrapped__" in vars(handler):  # a decorator's code also runs for other functions
            handler = vars(handler)["__wrapped__"]
        else:
            if handler.__code__ not in _known:
                _known.append(handler.__code__)
            return


def has_sigterm_handler(codes: Iterable[CodeType]) -> bool:
    note_sigterm_handler()
    return not set(map(id, list(_known))).isdisjoint(map(id, codes))
