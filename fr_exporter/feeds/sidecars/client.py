"""The hub's HTTP client. A request goes to the address given and no other, and is bounded in size and time.

Tornado's own client connects anew for each request, so this keeps a connection to each sidecar open.
"""

import asyncio
import errno
import hmac
import ipaddress
import os
import socket
import ssl
from collections.abc import Container
from http import HTTPStatus
from typing import Any

from tornado.http1connection import HTTP1Connection
from tornado.httputil import HTTPHeaders, HTTPMessageDelegate, RequestStartLine
from tornado.iostream import IOStream, StreamClosedError
from tornado.netutil import DefaultLoopResolver, Resolver
from tornado.tcpclient import TCPClient

from fr_exporter.feeds.sidecars.access import ClientAccess
from fr_exporter.feeds.sidecars.discovery.source import split_port
from fr_exporter.feeds.sidecars.sidecar_state import Unanswered
from fr_exporter.model.text import clean
from fr_exporter.recorder.refusal import Refused
from fr_exporter.view import keys, schema

TIMEOUT_SECONDS = 5.0
_MOST_MB, _MOST_MB_WITH_DETAIL = 1, 32
_UNREACHABLE = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ETIMEDOUT)
_MEANINGS: dict[int, str] = {
    HTTPStatus.NOT_FOUND: "has no view to give: it is an older release, or runs with --web.metrics-only",
    HTTPStatus.UNAUTHORIZED: "refuses the hub's password; see --web.password and --sidecars.config.file",
    HTTPStatus.SERVICE_UNAVAILABLE: "is still starting",
}


class _Challenged(Refused):
    """The sidecar asks for a signature."""

    challenge: str
    sidecar: keys.Address


class Client:
    def __init__(self, password: str = "", *, verify: bool = False) -> None:
        """With `verify`, a sidecar must prove that it holds the password."""
        self._required = password if verify else ""
        self._key = keys.private_key(password) if password else None
        self._signatures: dict[str, str] = {}  # by address
        self._idle: dict[str, tuple[IOStream, ssl.SSLContext | None]] = {}  # by address, with the TLS it was made with

    async def fetch(self, access: ClientAccess, address: str, query: str) -> bytes:
        """Raises Refused, whose detail completes "the sidecar ..."."""
        deadline = asyncio.get_running_loop().time() + TIMEOUT_SECONDS
        try:
            return await self._fetch(access, address, query, deadline)
        except _Challenged as asked:
            signature = keys.sign(self._key, asked.challenge, asked.sidecar) if self._key else None
            if signature is None or signature == self._signatures.get(address):
                raise
            self._signatures[address] = signature
        return await self._fetch(access, address, query, deadline)

    async def _fetch(self, access: ClientAccess, address: str, query: str, deadline: float) -> bytes:
        try:
            if stream := self._reusable(access, address):
                try:
                    return await self._get(stream, access, address, query, deadline)
                except StreamClosedError:
                    pass  # a sidecar may close a connection while it is idle
            stream = await _connect(access, address, deadline)
            return await self._get(stream, access, address, query, deadline)
        except asyncio.TimeoutError:
            raise Unanswered("io_error", f"does not answer within {TIMEOUT_SECONDS:g} s") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "real_error", None) or error
            kind = Unanswered if getattr(cause, "errno", None) in _UNREACHABLE else Refused
            raise kind("io_error", clean(f"does not answer ({_in_words(cause)})", 200)) from None

    def keep_only(self, addresses: Container[str]) -> None:
        """Closes the connections to all other sidecars."""
        for address in [address for address in self._idle if address not in addresses]:
            self._idle.pop(address)[0].close()
        self._signatures = {address: text for address, text in self._signatures.items() if address in addresses}

    def _reusable(self, access: ClientAccess, address: str) -> IOStream | None:
        stream, tls = self._idle.pop(address, (None, None))
        if stream and tls is not access.tls:
            stream.close()
        return None if not stream or stream.closed() else stream

    async def _get(self, stream: IOStream, access: ClientAccess, address: str, query: str, deadline: float) -> bytes:
        answer = _Answer(stream, _MOST_MB_WITH_DETAIL if query else _MOST_MB, self._required)
        timer = asyncio.get_running_loop().call_at(deadline, answer.give_up, asyncio.TimeoutError)
        headers = HTTPHeaders()
        headers["Host"] = address
        if authorization := self._signatures.get(address, access.authorization):
            headers["Authorization"] = authorization
        try:
            connection = HTTP1Connection(stream, is_client=True)
            connection.write_headers(RequestStartLine("GET", f"{schema.PATH}?{query}", "HTTP/1.1"), headers)
            connection.finish()
            if not await connection.read_response(answer) or answer.failure:
                raise StreamClosedError
        except BaseException as error:
            stream.close()
            if not isinstance(answer.failure, _Challenged) and isinstance(answer.failure, Refused):
                self._signatures.pop(address, None)  # the address may have passed to a sidecar with other settings
            raise answer.failure or error from None
        finally:
            timer.cancel()
        self._idle[address] = stream, access.tls
        return b"".join(answer.chunks)


class _Answer(HTTPMessageDelegate):
    """Collects a body, unless the headers rule it out. Tornado swallows exceptions that are raised here."""

    def __init__(self, stream: IOStream, most_mb: int, required_password: str) -> None:
        self._stream, self._most_mb, self._password = stream, most_mb, required_password
        self._sidecar: keys.Address = stream.socket.getpeername()[:2]
        self.chunks: list[bytes] = []
        self.failure: Exception | type[Exception] | None = None

    def give_up(self, failure: Exception | type[Exception]) -> None:
        self.failure = self.failure or failure
        self._stream.close()

    def headers_received(self, start_line: Any, headers: HTTPHeaders) -> None:
        length = headers.get("Content-Length", "")
        if start_line.code == HTTPStatus.UNAUTHORIZED and keys.CHALLENGE_HEADER in headers:
            asked = _Challenged("io_error", _MEANINGS[start_line.code])
            asked.challenge, asked.sidecar = headers[keys.CHALLENGE_HEADER], self._sidecar
            self.give_up(asked)
        elif start_line.code != HTTPStatus.OK:
            self.give_up(Refused("io_error", _MEANINGS.get(start_line.code, f"answers HTTP {start_line.code}")))
        elif self._password and not self._is_proven(headers):
            self.give_up(Refused("io_error", "does not hold the password, so another program may have taken its port"))
        elif not length.isdecimal() or float(length) > self._most_mb << 20:
            self.give_up(
                Refused("limit", f"gives an answer that is over {self._most_mb} MB, or does not state its length")
            )

    def _is_proven(self, headers: HTTPHeaders) -> bool:
        given = headers.get(keys.PROOF_HEADER, "").encode(errors="replace")
        return hmac.compare_digest(given, keys.proof(self._password, self._sidecar).encode())

    def data_received(self, chunk: bytes) -> None:
        self.chunks.append(chunk)


class _Resolved(Resolver):
    """Hands Tornado the addresses that have been looked up already."""

    def initialize(self, addresses: list[tuple[int, Any]]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int, family: int = socket.AF_UNSPEC) -> list[tuple[int, Any]]:
        return self._addresses


async def _connect(access: ClientAccess, address: str, deadline: float) -> IOStream:
    """Not under one `wait_for`, which loses a connection that is made just as the time runs out."""
    loop, (host, port) = asyncio.get_running_loop(), split_port(address)
    host = host.strip("[]")
    addresses: list[tuple[int, Any]]
    try:  # an IP address must not queue for a thread behind names that resolve slowly
        addresses = [(socket.AF_INET if ipaddress.ip_address(host).version == 4 else socket.AF_INET6, (host, port))]
    except ValueError:
        addresses = await asyncio.wait_for(DefaultLoopResolver().resolve(host, port), deadline - loop.time())
    stream = await TCPClient(_Resolved(addresses)).connect(host, port, timeout=deadline - loop.time())
    if not access.tls:
        return stream
    handshake = asyncio.ensure_future(stream.start_tls(False, access.tls, access.server_name or host.rstrip(".")))
    try:
        await asyncio.wait([handshake], timeout=deadline - loop.time())
    finally:
        handshake.cancel()  # unless it is done; this closes the connection
    if handshake.cancelled():
        raise asyncio.TimeoutError
    return handshake.result()


def _in_words(error: BaseException) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS: {getattr(error, 'verify_message', None) or error.reason}"
    if isinstance(error, OSError) and error.errno:
        return (os.strerror(error.errno) if error.errno > 0 else str(error.strerror)).lower()
    return "it hung up, or does not speak HTTP"
