"""Lets a rank ask one of its DataLoader workers where it is, which needs no right to trace a process.

Each worker has a thread that sleeps on a Unix socket until it is asked. A signal would need no thread, but would
interrupt the very call that the worker is in. The socket has an abstract name, so a killed worker leaves no file.
"""

import contextlib
import json
import os
import socket
import struct
import threading
from types import ModuleType
from typing import Any

from fr_exporter.probe.channel import encode
from fr_exporter.probe.rank.stack import frames_of
from fr_exporter.probe.threads import UnlistedThread
from fr_exporter.probe.torch.wrapping import around

_ANSWER_SECONDS = 0.1  # the heartbeat waits this long for a worker, which may hold its GIL for good
_MOST_BYTES = 1 << 16
_CREDENTIALS = struct.Struct("iII")  # Linux's struct ucred: pid, uid, gid


def watch_workers(signal_handling: ModuleType) -> None:
    """A worker's first act is to call this function, and no other process does."""
    around(signal_handling, "_set_worker_signal_handlers", _listen)


def stack_of(pid: int) -> list[dict[str, Any]]:
    """Empty where the worker does not answer."""
    with contextlib.suppress(OSError, ValueError), _socket() as connection:
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect(_address(pid))
        if _peer(connection) == (pid, os.geteuid()):
            frames: list[dict[str, Any]] = json.loads(connection.recv(_MOST_BYTES))
            return frames
    return []


def _listen() -> None:
    # In silence where that is not allowed: every worker of every epoch would say so, and py-spy can still be used.
    with contextlib.suppress(OSError, RuntimeError), contextlib.ExitStack() as unless_started:
        server, worker = unless_started.enter_context(_socket()), threading.get_ident()
        server.settimeout(None)
        server.bind(_address(os.getpid()))
        server.listen()
        UnlistedThread(lambda: _answer(server, worker)).start()
        unless_started.pop_all()


def _answer(server: socket.socket, worker: int) -> None:
    with contextlib.suppress(OSError):  # the dataset's code has closed the descriptor
        while True:
            connection, _ = server.accept()
            with connection, contextlib.suppress(OSError):  # the rank has stopped waiting
                if _peer(connection)[1] == os.geteuid():
                    connection.send(encode(frames_of(worker)).encode(), socket.MSG_NOSIGNAL)
    server.detach()  # its number may be another file's by now


def _socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _address(pid: int) -> str:
    """A pod's containers share these names, but each numbers its own processes."""
    return f"\0fr-exporter-worker-{os.stat('/proc/self/ns/pid').st_ino}-{pid}"


def _peer(connection: socket.socket) -> tuple[int, ...]:
    return _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[:2]
