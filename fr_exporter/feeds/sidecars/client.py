"""One request to a sidecar: to the address given and no other, and bounded in size and time."""

import asyncio
import errno
import os
import ssl
from http import HTTPStatus

import aiohttp
from yarl import URL

from fr_exporter.feeds.sidecars.access import Access
from fr_exporter.feeds.sidecars.link import Unanswered
from fr_exporter.model.text import clean
from fr_exporter.recorder.refusal import Refused
from fr_exporter.view import schema

TIMEOUT_SECONDS = 5.0
_MOST_MB, _MOST_MB_WITH_DETAIL = 1, 32
_MEANINGS: dict[int, str] = {
    HTTPStatus.NOT_FOUND: "has no view to give: it is an older release, or runs with --web.metrics-only",
    HTTPStatus.UNAUTHORIZED: "refuses the hub's password; see --sidecars.config.file",
    HTTPStatus.SERVICE_UNAVAILABLE: "is still starting",
}


def open_session() -> aiohttp.ClientSession:
    """Call it in the event loop. It reads no proxy variable, and keeps one connection open to each sidecar."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        auto_decompress=False,
    )


async def fetch(session: aiohttp.ClientSession, access: Access, address: str, query: str) -> bytes:
    """Raises Refused, whose detail completes "the sidecar ..."."""
    most_mb = _MOST_MB_WITH_DETAIL if query else _MOST_MB
    try:
        async with session.get(
            URL(f"{'https' if access.tls else 'http'}://{address}{schema.PATH}?{query}", encoded=True),
            headers={"Authorization": access.authorization} if access.authorization else None,
            ssl=access.tls or True,
            server_hostname=access.server_name if access.tls else None,
            allow_redirects=False,
        ) as response:
            if response.status != HTTPStatus.OK:
                raise Refused("io_error", _MEANINGS.get(response.status, f"answers HTTP {response.status}"))
            if response.content_length is None or response.content_length > most_mb << 20:
                raise Refused("limit", f"gives an answer that is over {most_mb} MB, or does not state its length")
            return await response.read()
    except asyncio.TimeoutError:
        raise Unanswered("io_error", f"does not answer within {TIMEOUT_SECONDS:g} s") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        unreachable = getattr(error, "errno", None) in (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ETIMEDOUT)
        raise (Unanswered if unreachable else Refused)(
            "io_error", clean(f"does not answer ({_cause(error)})", 200)
        ) from None


def _cause(error: Exception) -> str:
    inner = error.__cause__ or error
    if isinstance(inner, ssl.SSLError):
        return f"TLS: {getattr(inner, 'verify_message', None) or inner.reason}"
    if isinstance(inner, OSError) and inner.errno:
        return (os.strerror(inner.errno) if inner.errno > 0 else str(inner.strerror)).lower()
    return "it hung up, or does not speak HTTP"
