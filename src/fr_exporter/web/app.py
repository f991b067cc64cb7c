"""The routes. None of them reads a path from the request."""

import gzip
import json
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple, Protocol

from prometheus_client.exposition import choose_encoder, gzip_accepted

from fr_exporter.collectors.registry import SnapshotCollector
from fr_exporter.model.snapshot import Snapshot
from fr_exporter.web.report import report

Environ = Mapping[str, Any]
TEXT = "text/plain; charset=utf-8"


class Source(Protocol):
    @property
    def snapshot(self) -> Snapshot: ...
    @property
    def ready(self) -> bool: ...
    @property
    def healthy(self) -> bool: ...


class Response(NamedTuple):
    body: bytes
    content_type: str = TEXT
    status: HTTPStatus = HTTPStatus.OK
    headers: tuple[tuple[str, str], ...] = ()


class App:
    def __init__(self, source: Source, *, metrics_only: bool = False) -> None:
        self._source = source
        self._collector = SnapshotCollector(lambda: source.snapshot)
        self._routes: dict[str, Callable[[Environ], Response]] = {
            "/metrics": self._metrics,
            "/healthz": lambda _: _check(source.healthy, "an input's thread has ended"),
            "/readyz": lambda _: _check(source.ready, "still reading the inputs for the first time"),
        }
        if not metrics_only:
            self._routes["/api/v1/jobs"] = self._jobs

    def __call__(self, environ: Environ, start_response: Callable[..., object]) -> Iterable[bytes]:
        body, content_type, status, extra = self._respond(environ)
        headers = [("Content-Type", content_type), ("X-Content-Type-Options", "nosniff"), ("Vary", "Accept-Encoding")]
        if gzip_accepted(environ.get("HTTP_ACCEPT_ENCODING", "")):
            body = gzip.compress(body, compresslevel=1)
            headers.append(("Content-Encoding", "gzip"))
        start_response(f"{status.value} {status.phrase}", [*headers, *extra, ("Content-Length", str(len(body)))])
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    def _respond(self, environ: Environ) -> Response:
        route = self._routes.get(environ.get("PATH_INFO") or "/")
        if route is None:
            return Response(f"not found; try {', '.join(self._routes)}\n".encode(), status=HTTPStatus.NOT_FOUND)
        if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return Response(b"only GET\n", status=HTTPStatus.METHOD_NOT_ALLOWED, headers=(("Allow", "GET, HEAD"),))
        return route(environ)

    def _metrics(self, environ: Environ) -> Response:
        encode, content_type = choose_encoder(environ.get("HTTP_ACCEPT", ""))
        return Response(encode(self._collector), content_type)

    def _jobs(self, _: Environ) -> Response:
        return Response(json.dumps(report(self._source.snapshot)).encode(), "application/json")


def _check(passed: bool, problem: str) -> Response:
    return Response(b"ok\n") if passed else Response(f"{problem}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)
