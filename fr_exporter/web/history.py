"""Renders the pages of the incident history and of one incident."""

import time
from collections import defaultdict
from collections.abc import Sequence

from fr_exporter.model.incident import Incident
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.web.page import template
from fr_exporter.web.selection import Selection

_MOST_ROWS = 100


def history_page(snapshot: Snapshot, selection: Selection) -> str:
    incidents = selection.of(snapshot.history.incidents)
    history = snapshot.history
    totals = {
        "by_job": [(own, own) for own in _by_job(incidents)],
        "by_node": [(node, Selection(node=node.name).of(history.incidents)) for node in history.nodes[:_MOST_ROWS]],
        "by_line": [(line, Selection(where=line.name).of(history.incidents)) for line in history.lines[:_MOST_ROWS]],
    }
    return _render("history.html", snapshot, selection, incidents=incidents, **totals)


def incident_page(snapshot: Snapshot, selection: Selection, incident: Incident | None, story: str | None) -> str:
    return _render("incident.html", snapshot, selection, incident=incident, evidence=story)


def evidence(job: WorldStatus, snapshot: Snapshot) -> str:
    """Renders a job's part of the page for an incident's record, so that it can be shown again without the job."""
    return template("evidence.html").render(job=job, records=snapshot.records.get(job.name), now=snapshot.taken_at)


def _render(name: str, snapshot: Snapshot, selection: Selection, **values: object) -> str:
    return template(name).render(snapshot=snapshot, selection=selection, served=True, now=time.time(), **values)


def _by_job(incidents: Sequence[Incident]) -> list[list[Incident]]:
    """Groups incidents by job, the costliest job first."""
    jobs = defaultdict(list)
    for incident in incidents:
        jobs[incident.owner].append(incident)
    return sorted(jobs.values(), key=lambda own: -sum(incident.gpu_seconds_lost for incident in own))
