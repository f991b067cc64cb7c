"""Has the main thread call a function between two of its bytecodes, as it would a signal handler."""

import ctypes
import os
from collections.abc import Callable


class _Request:
    """`Py_AddPendingCall` wants a C function that returns 0, or -1 with an exception. `PyObject_IsTrue` is one, and
    unlike a callback of ctypes it passes on what a signal handler of the job's raises meanwhile."""

    function: Callable[[], None] | None = None

    def __bool__(self) -> bool:
        function, self.function = self.function, None
        if function:
            function()
        return False

    def cancel(self) -> None:
        self.function = None


_request = _Request()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_request))  # the interpreter may make the call as it exits
os.register_at_fork(after_in_child=_request.cancel)
ENTRY = _Request.__bool__  # the first frame of such a call


def call_soon(function: Callable[[], None]) -> None:
    """Does nothing while an earlier request is still waiting."""
    if _request.function is None:
        _request.function = function
        if ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, ctypes.py_object(_request)):
            _request.cancel()  # the interpreter's queue is full
