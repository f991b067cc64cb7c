"""The HTTP server: a fixed number of threads, and a timeout on every connection."""

import logging
import socket
import threading
from collections.abc import Callable

from cheroot import wsgi

log = logging.getLogger(__name__)

_THREADS = 8
_TIMEOUT_SECONDS = 10


class Server:
    def __init__(self, app: Callable[..., object], host: str, port: int) -> None:
        """Binds at once, and raises OSError where it cannot."""
        self._server = wsgi.Server((host, port), app, numthreads=_THREADS, max=_THREADS, timeout=_TIMEOUT_SECONDS)
        self._server.request_queue_size = socket.SOMAXCONN
        self._server.max_request_header_size = 64 << 10
        self._server.max_request_body_size = 1 << 10
        self._server.error_log = lambda message="", *_, **__: log.debug(message)
        self._server.prepare()
        self.address: tuple[str, int] = self._server.bind_addr

    def start(self) -> None:
        threading.Thread(target=self._server.serve, name="http", daemon=True).start()

    def stop(self) -> None:
        self._server.stop()
