"""The HTTP server. One event loop does all the waiting on clients, so no number of slow ones holds a thread."""

import asyncio
import contextlib
import errno
import logging
import resource
import socket
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPHeaders, HTTPServerRequest, ResponseStartLine
from tornado.iostream import IOStream, SSLIOStream
from tornado.netutil import bind_sockets

from fr_exporter.view.keys import CHALLENGE_HEADER
from fr_exporter.web.app import PROBES, SCRAPED, App, Request, Response
from fr_exporter.web.config import ConfigFile, ServerAccess
from fr_exporter.web.password import PasswordCheck

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 256
_ACCEPTS_AT_ONCE = 32
_ACCEPT_PAUSE_SECONDS = 0.1
_MAX_UNSENT_BYTES = 16 << 20  # held for clients that do not read, beyond the newest answer
_MAX_UNREAD_BYTES = 128 << 10
_PATIENCE_SECONDS = 75.0  # for a client to finish a handshake, a request or its reading; above a scrape interval
_READING_SECONDS = 2.0
_REFUSAL = Response(
    b"a user name and password are needed\n",
    status=HTTPStatus.UNAUTHORIZED,
    headers=(("WWW-Authenticate", 'Basic realm="fr-exporter", charset="UTF-8"'),),
)
_FAILURE = Response(b"the exporter failed to answer; its log says why\n", status=HTTPStatus.INTERNAL_SERVER_ERROR)


@dataclass
class _Client:
    since: float
    unsent: int = 0
    answering: bool = False  # the wait is ours, not the client's


class _Listener(HTTPServer):
    """Bounds descriptors and memory by dropping whoever has kept it waiting longest, never by turning a client away."""

    clients: dict[IOStream, _Client]
    tls: ssl.SSLContext | None = None  # for the connections that are accepted from now on

    def initialize(self, *arguments: Any, **options: Any) -> None:
        super().initialize(*arguments, **options)
        self.clients = {}

    def accept_from(self, listening: socket.socket) -> None:
        """Accepts connections in place of Tornado's own loop, which spins and logs without end once descriptors run
        out."""
        for _ in range(_ACCEPTS_AT_ONCE):
            try:
                self._take(*listening.accept())
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM):
                    log.warning("cannot accept a connection", extra={"fields": {"detail": error.strerror}})
                    self.make_room(len(self.clients) // 2)
                    loop = asyncio.get_running_loop()
                    loop.remove_reader(listening)
                    loop.call_later(_ACCEPT_PAUSE_SECONDS, self.listen_on, listening)
                return

    def listen_on(self, listening: socket.socket) -> None:
        if listening.fileno() >= 0:
            asyncio.get_running_loop().add_reader(listening, self.accept_from, listening)

    def _take(self, connection: socket.socket, address: Any) -> None:
        if self.tls:
            connection = self.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        stream = (SSLIOStream if self.tls else IOStream)(connection, max_buffer_size=_MAX_UNREAD_BYTES)
        self.clients[stream] = _Client(time.monotonic())
        self.handle_stream(stream, address)
        self.make_room(_most_connections())

    def make_room(self, most: int) -> None:
        now = time.monotonic()
        self.clients = {stream: client for stream, client in self.clients.items() if not stream.closed()}
        surplus = len(self.clients) - most
        unsent = sum(client.unsent for stream, client in self.clients.items() if stream.writing())
        for stream, client in sorted(self.clients.items(), key=lambda item: (item[1].answering, item[1].since)):
            waited = 0.0 if client.answering else now - client.since
            hoards = stream.writing() and unsent - client.unsent > _MAX_UNSENT_BYTES and waited > _READING_SECONDS
            if surplus > 0 or hoards or waited > _PATIENCE_SECONDS:
                surplus, unsent = surplus - 1, unsent - client.unsent * stream.writing()
                stream.close()


def _most_connections() -> int:
    """The most connections to keep. Half of the descriptors stay free for the feeds."""
    return min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)


class Server:
    def __init__(
        self, app: App, host: str, port: int, config: ConfigFile | None = None, password: PasswordCheck | None = None
    ) -> None:
        """Binds at once, and raises OSError where it cannot. No `host` is every interface, IPv4 and IPv6."""
        self._app, self._config, self._password = app, config, password
        self._sockets = bind_sockets(port, host, backlog=1024)
        self.port: int = self._sockets[0].getsockname()[1]
        # A lane each, so that neither a large page nor wrong passwords can queue in front of a scrape.
        self._scrapes, self._pages, self._passwords = (ThreadPoolExecutor(n, "http") for n in (2, 1, 1))
        self._answers: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        logging.getLogger("tornado.general").setLevel(logging.CRITICAL)  # a line for each peer that hangs up

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(2.0)
        for lane in (self._scrapes, self._pages, self._passwords):
            lane.shutdown(wait=False, cancel_futures=True)

    def _run_loop(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_until_complete(self._serve())

    @property
    def _access(self) -> ServerAccess:
        return self._config.access if self._config else ServerAccess()

    async def _serve(self) -> None:
        self._listener = _Listener(self._accept, max_header_size=32 << 10, max_body_size=1 << 10)
        self._listener.tls = self._access.tls
        for listening in self._sockets:
            self._listener.listen_on(listening)
        housekeeping = asyncio.create_task(self._keep_house())
        await self._stopping.wait()
        for listening in self._sockets:
            self._loop.remove_reader(listening)
            listening.close()
        for task in (housekeeping, *self._answers):
            task.cancel()
        await self._listener.close_all_connections()
        await asyncio.gather(housekeeping, *self._answers, return_exceptions=True)

    async def _keep_house(self) -> None:
        while True:
            await asyncio.sleep(1.0)
            self._listener.make_room(_most_connections())
            if self._config:
                await self._loop.run_in_executor(self._passwords, self._config.refresh)
                self._listener.tls = self._access.tls

    def _accept(self, request: HTTPServerRequest) -> None:
        task = asyncio.create_task(self._answer(request))
        self._answers.add(task)
        task.add_done_callback(self._answers.discard)

    async def _answer(self, request: HTTPServerRequest) -> None:
        connection: Any = request.connection
        stream: IOStream = connection.stream
        client = self._listener.clients.get(stream) or _Client(0.0)
        client.answering = True
        try:
            body, content_type, status, extra = await self._respond(request, stream)
        except Exception:
            log.exception("cannot answer", extra={"fields": {"path": request.path}})
            body, content_type, status, extra = _FAILURE
        headers = HTTPHeaders({"Content-Type": content_type, "Content-Length": str(len(body))})
        headers.update({"X-Content-Type-Options": "nosniff", **dict(extra), **self._access.headers})
        start = ResponseStartLine("HTTP/1.1", status.value, status.phrase)
        client.since, client.unsent, client.answering = time.monotonic(), len(body), False
        connection.write_headers(start, headers, b"" if request.method == "HEAD" else body)
        connection.finish()

    async def _respond(self, request: HTTPServerRequest, stream: IOStream) -> Response:
        async def in_lane(lane: ThreadPoolExecutor, work: Callable[[Any], Any], argument: object) -> Any:
            # Nothing is done for a client that left while it queued.
            return await self._loop.run_in_executor(lane, lambda: None if stream.closed() else work(argument))

        accepts = (request.headers.get(name, "") for name in ("Accept", "Accept-Encoding"))
        asked = Request(request.method or "", request.path, request.query, *accepts)
        if request.path in PROBES:  # the kubelet has no password, and they say nothing of a job
            return self._app.respond(asked)
        users, header = self._access.users, request.headers.get("Authorization", "")
        if users and not users.remembers(header) and not await in_lane(self._passwords, users.accepts, header):
            return _REFUSAL
        check = None if users or not self._password or request.path in self._password.open_paths else self._password
        own_address = ("", 0) if stream.closed() else stream.socket.getsockname()[:2]
        if check and not check.accepts(header, own_address):
            return _REFUSAL._replace(headers=(*_REFUSAL.headers, (CHALLENGE_HEADER, check.challenge)))
        lane = self._scrapes if request.path in SCRAPED else self._pages
        response: Response = await in_lane(lane, self._app.respond, asked) or _FAILURE
        return response._replace(headers=response.headers + check.proof_headers(own_address)) if check else response
