"""Makes one request to a worker's control plane, bounded in size and time.

http.client follows no redirect and reads no proxy variable, which is why it is used and not urllib.
"""

import http.client
import socket
import time
from typing import Any
from urllib.parse import urlsplit

from fr_exporter.model.text import clean
from fr_exporter.recorder.refusal import Refused

TIMEOUT_SECONDS = 5.0
UNIX = "unix:"


class _Socket(socket.socket):
    """A socket with a deadline for the whole request. Its own timeout would restart with each byte that arrives."""

    deadline = 0.0

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        self.settimeout(max(self.deadline - time.monotonic(), 1e-9))
        if time.monotonic() > self.deadline:
            raise TimeoutError
        return super().recv_into(*arguments, **options)


def ask(address: str, handler: str, most_mb: int) -> bytes:
    """Calls a handler, or lists the handlers if none is given. Raises Refused."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    connection = http.client.HTTPConnection("worker")
    try:
        connection.sock = _connect(address, deadline)
        connection.request("POST" if handler else "GET", f"/handler/{handler}", headers={"Connection": "close"})
        with connection.getresponse() as response:
            if response.status != http.client.OK:
                name = handler.partition("?")[0] or "the list of handlers"
                raise Refused("io_error", f"answers HTTP {response.status} when asked for {name}")
            most, stated = most_mb << 20, response.length or 0
            body = response.read(most + 1) if stated <= most else b""
        if max(stated, len(body)) > most:
            raise Refused("limit", f"its answer is over the limit of {most_mb} MB")
        if len(body) < stated:
            raise Refused("truncated", f"its answer stops after {len(body)} of {stated} bytes")
        return body
    except TimeoutError:
        raise Refused("io_error", f"no answer within {TIMEOUT_SECONDS:g} s") from None
    except OSError as error:
        raise Refused("io_error", clean(error.strerror or str(error))) from None
    except (http.client.HTTPException, ValueError):
        raise Refused("not_a_dump", "its answer is not HTTP") from None
    finally:
        connection.close()


def _connect(address: str, deadline: float) -> socket.socket:
    if address.startswith(UNIX):
        own = _Socket(socket.AF_UNIX)
    else:
        url = urlsplit(address)
        own = _Socket(fileno=socket.create_connection((url.hostname, url.port or 80), TIMEOUT_SECONDS).detach())
    own.deadline = deadline
    own.settimeout(TIMEOUT_SECONDS)
    try:
        if address.startswith(UNIX):
            own.connect(address.removeprefix(UNIX))
    except OSError:
        own.close()
        raise
    return own
