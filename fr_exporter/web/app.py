"""Maps HTTP paths to their handlers. None of them reads a file path from the request."""

import gzip
import json
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple, Protocol

from prometheus_client.exposition import choose_encoder, gzip_accepted

from fr_exporter.collectors.exposition import expose
from fr_exporter.model.records import sync_statuses
from fr_exporter.model.snapshot import Snapshot
from fr_exporter.report.document import report
from fr_exporter.web.query import Query
from fr_exporter.web.selection import Selection

PROBES = ("/healthz", "/readyz")
SCRAPED = ("/metrics", "/api/v1/view")  # by programs, every few seconds


class SnapshotSource(Protocol):
    @property
    def snapshot(self) -> Snapshot: ...
    @property
    def ready(self) -> bool: ...
    @property
    def healthy(self) -> bool: ...


class Request(NamedTuple):
    method: str
    path: str
    query: str = ""
    accept: str = ""
    accept_encoding: str = ""


class Response(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    headers: tuple[tuple[str, str], ...] = ()


Routes = dict[str, Callable[[Request], Response]]


class App:
    def __init__(self, source: SnapshotSource, *, metrics_only: bool = False, more: Routes | None = None) -> None:
        self._source = source
        self._routes: Routes = {
            "/metrics": self._metrics,
            "/healthz": lambda _: _check(source.healthy, "an input's thread has ended"),
            "/readyz": lambda _: _check(source.ready, "still reading the inputs for the first time"),
        }
        if not metrics_only:
            self._routes |= {
                "/": self._page,
                "/api/v1/jobs": self._jobs,
                "/api/v1/view": self._view,
                "/runbook": _runbook,
                **(more or {}),
            }

    def respond(self, request: Request) -> Response:
        route = self._routes.get(request.path)
        if route is None:
            return Response(f"not found; try {', '.join(self._routes)}\n".encode(), status=HTTPStatus.NOT_FOUND)
        if request.method not in ("GET", "HEAD"):
            return Response(b"only GET\n", status=HTTPStatus.METHOD_NOT_ALLOWED, headers=(("Allow", "GET, HEAD"),))
        response = route(request)
        body, headers = response.body, (*response.headers, ("Vary", "Accept-Encoding"), ("Cache-Control", "no-store"))
        if gzip_accepted(request.accept_encoding):
            body, headers = gzip.compress(body, compresslevel=1), (*headers, ("Content-Encoding", "gzip"))
        return response._replace(body=body, headers=headers)

    def _metrics(self, request: Request) -> Response:
        encode, content_type = choose_encoder(request.accept)
        return Response(expose(self._source.snapshot, encode), content_type)

    def _page(self, request: Request) -> Response:
        from fr_exporter.web.page import has_gone, served_page  # a sidecar that nobody visits need not hold Jinja

        snapshot, query = self._source.snapshot, Query.parse(request.query)
        asked = Selection("", query.training_job, query.world, query.namespace)
        if has_gone(snapshot, query) and (incidents := asked.of(snapshot.history.incidents)):
            return Response(b"", status=HTTPStatus.FOUND, headers=(("Location", f"incident?id={incidents[0].id}"),))
        page = served_page(snapshot, query, ready=self._source.ready)
        return Response(page.encode(errors="replace"), "text/html; charset=utf-8")

    def _view(self, request: Request) -> Response:
        from fr_exporter.view.answer import answer

        snapshot = self._source.snapshot
        if not (snapshot.observations or self._source.ready):  # an empty list would say that the ranks have gone
            return _check(False, "still reading the inputs for the first time")
        syncs, no_probe = sync_statuses(snapshot.records), any(place.kind == "probe" for place in snapshot.watched)
        body = answer(snapshot.observations, request.query, time.time(), syncs, no_probe=no_probe)
        return Response(body, "application/vnd.msgpack")

    def _jobs(self, _: Request) -> Response:
        return Response(json.dumps(report(self._source.snapshot)).encode(), "application/json")


def _runbook(request: Request) -> Response:
    from fr_exporter.web.runbook import runbook_page

    return Response(runbook_page(Query.parse(request.query)), "text/html; charset=utf-8")


def _check(passed: bool, problem: str) -> Response:
    return Response(b"ok\n") if passed else Response(f"{problem}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)
