"""Writes a verdict into an incident, and an incident into the document that users read."""

import time
from dataclasses import asdict, replace
from typing import Any

from fr_exporter.model.incident import CulpritRecord, Incident, IncidentAction
from fr_exporter.model.rank import Probe
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.text import clean
from fr_exporter.model.verdict import Culprit, Hang, Kind
from fr_exporter.report.frames import library_call
from fr_exporter.report.summary import summary

MAX_CULPRITS = 32
MAX_SUSPECTS = 256
_MAX_LINES = 16
_GRAVITY = {kind: place for place, kind in enumerate(Kind)}


def brought_up_to_date(incident: Incident, job: WorldStatus, hang: Hang, now: float) -> Incident:
    verdict = job.verdict
    incident = replace(
        incident,
        began=min(incident.began, hang.began),
        seen=hang.seen,
        fragment=job.world.is_fragment,
        vanished_node=verdict.vanished_node or incident.vanished_node,
        paged=incident.paged or (now if verdict.due else None),
    )
    if incident.culprits and not verdict.culprits and not all(c.rank in verdict.waiting for c in incident.culprits):
        return incident  # a culprit leaves the record only if it turns out to have waited
    gravest = sorted(verdict.culprits, key=lambda culprit: _GRAVITY[culprit.kind])
    culprits = tuple(_culprit_record(job, culprit) for culprit in gravest[:MAX_CULPRITS])
    lines = filter(None, (culprit.pause_key for culprit in gravest[:MAX_CULPRITS]))
    return replace(
        incident,
        named=incident.named or (now if culprits else None),
        kind=culprits[0].kind if culprits else Kind.HANG,
        summary=clean(summary(job), 2000),
        culprits=culprits,
        culprit_count=len(gravest),
        suspects=verdict.suspects[:MAX_SUSPECTS],
        suspect_count=len(verdict.suspects),
        lines=tuple(dict.fromkeys([*lines, *incident.lines]))[:_MAX_LINES],
    )


def _culprit_record(job: WorldStatus, culprit: Culprit) -> CulpritRecord:
    probe, frame = job.world.probe_of(culprit.rank) or Probe(), culprit.where
    call = library_call(culprit.whole_stack)
    return CulpritRecord(
        culprit.rank,
        culprit.cause,
        culprit.kind,
        culprit.evidence,
        node=probe.node or probe.host,
        host=probe.host,
        pod=probe.pod,
        gpu_uuid=probe.gpu_uuid,
        function=frame.function if frame else "",
        file=frame.file if frame else "",
        line=frame.line if frame else 0,
        error=probe.end.detail if probe.end else "",
        library_call=call.what if call else "",
    )


def document(incident: Incident) -> dict[str, Any]:
    """The incident as an item of /api/v1/incidents."""
    return {
        "id": incident.id,
        "job": incident.job,
        "world": incident.world,
        "namespace": incident.namespace or None,
        "kind": incident.kind.value,
        "summary": incident.summary,
        "began": _time(incident.began),
        "named": _time(incident.named),
        "paged": _time(incident.paged),
        "ended": _time(incident.ended),
        "outcome": incident.outcome.value if incident.outcome else None,
        "size": incident.size,
        "gpu_seconds_lost": round(incident.gpu_seconds_lost),
        "culprits": [_culprit(culprit) for culprit in incident.culprits],
        "culprit_count": incident.culprit_count,
        "suspects": list(incident.suspects),
        "suspect_count": incident.suspect_count,
        "vanished_node": incident.vanished_node or None,
        "actions": [step.value for step in (IncidentAction.ON_HANG, IncidentAction.END_HANG) if step in incident.done],
        "slowdown": incident.slowdown and asdict(incident.slowdown),
    }


def _culprit(culprit: CulpritRecord) -> dict[str, Any]:
    texts = ("evidence", "node", "host", "pod", "gpu_uuid", "function", "where", "library_call", "error")
    known = {name: getattr(culprit, name) or None for name in texts}
    return {"rank": culprit.rank, "cause": culprit.cause.value, "kind": culprit.kind.value, **known}


def _time(moment: float | None) -> str | None:
    return None if moment is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
