"""Writes a verdict into an incident, and an incident into the document that users read."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fr_exporter.incidents.hang import Hang
from fr_exporter.incidents.places import Places, places_now
from fr_exporter.model.incident import Accused, Assessment, Incident, Kind, Step
from fr_exporter.model.rank import Probe
from fr_exporter.model.sight import Gap
from fr_exporter.model.snapshot import Job
from fr_exporter.model.text import clean
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Culprit
from fr_exporter.report.summary import summary

MAX_CULPRITS = 32
MAX_SUSPECTS = 256
_MAX_LINES = 16
_GRAVITY = {kind: place for place, kind in enumerate(Kind)}


def brought_up_to_date(
    incident: Incident, job: Job, hang: Hang, assessments: Sequence[Assessment], places: Places, now: float
) -> Incident:
    fragment = job.world.gap is Gap.OUT_OF_SCOPE and len(job.world.ranks) < job.world.size
    incident = replace(incident, began=min(incident.began, hang.began), seen=hang.seen, fragment=fragment)
    if incident.culprits and not assessments:  # a culprit that goes out of sight is not cleared by that
        return incident
    findings = sorted(zip(job.verdict.culprits, assessments, strict=True), key=lambda pair: _GRAVITY[pair[1].kind])
    current = places_now(job, (culprit for culprit, _ in findings[:MAX_CULPRITS]))
    settled = places.settle(current, now)
    culprits = tuple(
        _accused(job, c, found.kind, settled.get((c.rank, c.cause))) for c, found in findings[:MAX_CULPRITS]
    )
    lines = (f"{frame.file}:{frame.line}" for frame in current.values() if frame.file)
    # The summary quotes the line where a culprit is now, so it waits while that differs from the line on record.
    passing = culprits == incident.culprits and not current.items() <= settled.items()
    suspects = job.verdict.suspects
    return replace(
        incident,
        named=incident.named or (now if culprits else None),
        paged=incident.paged or (now if any(map(pages, assessments)) else None),
        kind=culprits[0].kind if culprits else Kind.HANG,
        summary=incident.summary if passing else clean(summary(job), 2000),
        culprits=culprits,
        culprit_count=len(findings),
        suspects=suspects[:MAX_SUSPECTS],
        suspect_count=len(suspects),
        lines=tuple(dict.fromkeys([*lines, *incident.lines]))[:_MAX_LINES],
    )


def pages(assessment: Assessment) -> bool:
    """The script's own exception is due at once, but only as a warning."""
    return assessment.due and assessment.kind is not Kind.EXCEPTION


def _accused(job: Job, culprit: Culprit, kind: Kind, frame: Frame | None) -> Accused:
    probe = job.world.probe_of(culprit.rank) or Probe()
    return Accused(
        culprit.rank,
        culprit.cause,
        kind,
        culprit.evidence,
        node=probe.node or probe.host,
        host=probe.host,
        pod=probe.pod,
        gpu_uuid=probe.gpu_uuid,
        function=frame.function if frame else "",
        file=frame.file if frame else "",
        line=frame.line if frame else 0,
        error=probe.end.detail if probe.end else "",
    )


def document(incident: Incident) -> dict[str, Any]:
    """An item of /api/v1/incidents."""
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
        "actions": [step.value for step in (Step.ON_HANG, Step.END_HANG) if step in incident.done],
    }


def _culprit(culprit: Accused) -> dict[str, Any]:
    texts = ("evidence", "node", "host", "pod", "gpu_uuid", "function", "where", "error")
    known = {name: getattr(culprit, name) or None for name in texts}
    return {"rank": culprit.rank, "cause": culprit.cause.value, "kind": culprit.kind.value, **known}


def _time(moment: float | None) -> str | None:
    return None if moment is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
