"""The HTTP routes that list and show incidents."""

import json
from collections.abc import Callable
from http import HTTPStatus

from fr_exporter.incidents.record import document
from fr_exporter.web.app import Request, Response, Routes, SnapshotSource
from fr_exporter.web.selection import Selection

_HTML = "text/html; charset=utf-8"


def routes(source: SnapshotSource, evidence: Callable[[str], str | None]) -> Routes:
    def listed(request: Request) -> Response:
        incidents = Selection.parse(request.query).of(source.snapshot.history.incidents)
        return Response(json.dumps({"incidents": list(map(document, incidents))}).encode(), "application/json")

    def history(request: Request) -> Response:
        from fr_exporter.web.history import history_page

        return Response(history_page(source.snapshot, Selection.parse(request.query)).encode(errors="replace"), _HTML)

    def one(request: Request) -> Response:
        from fr_exporter.web.history import incident_page

        snapshot, selection = source.snapshot, Selection.parse(request.query)
        incident = next(iter(selection.of(snapshot.history.incidents)), None)
        page = incident_page(snapshot, selection, incident, evidence(incident.id) if incident else None)
        return Response(page.encode(errors="replace"), _HTML, HTTPStatus.OK if incident else HTTPStatus.NOT_FOUND)

    return {"/api/v1/incidents": listed, "/incidents": history, "/incident": one}
