"""Makes one incident of each lasting slowdown, from snapshot to snapshot. It has no clock and does no I/O."""

import secrets
from dataclasses import replace

from fr_exporter.incidents.index import IncidentIndex
from fr_exporter.incidents.tracker import OUT_OF_SIGHT_SECONDS
from fr_exporter.model.incident import Incident, Outcome, SlowdownRecord
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.speed import Speed
from fr_exporter.model.text import clean
from fr_exporter.model.verdict import Kind
from fr_exporter.report import speed as words

_MOST_RANKS = 32
_UPDATE_SECONDS = 60.0  # between two writes of an incident that goes on


def follow_slowdowns(index: IncidentIndex, snapshot: Snapshot) -> dict[str, WorldStatus]:
    """Returns the slowdowns that go on, by their incidents' ids."""
    jobs, shown = {job.key: job for job in snapshot.jobs}, {}
    known = {incident.key: incident for incident in index.open(slowdowns=True)}
    for key, job in jobs.items():
        speed, incident = job.speed, known.get(key)
        if speed is None or speed.slowed_since is None or not job.is_running:
            continue
        # Every pod of a slow job sees its steps grow. Only one that can say why speaks up.
        if incident is None and speed.lastingly_slow and (speed.first_cost or not job.world.is_fragment):
            incident = _opened(job, speed, speed.slowed_since)
        elif incident and speed.measured_at - incident.seen >= _UPDATE_SECONDS:
            incident = _up_to_date(incident, speed)
        if incident:
            index.put(incident)
            shown[incident.id] = job
    for key, incident in known.items():
        if incident.id not in shown:
            _close_if_over(index, incident, jobs.get(key), snapshot.taken_at)
    return shown


def _opened(job: WorldStatus, speed: Speed, began: float) -> Incident:
    record = SlowdownRecord(speed.step_seconds, speed.usual_step_seconds or speed.step_seconds, 0.0)
    if cost := speed.first_cost:
        nodes = words.nodes(job, cost) if cost.cause.is_hardware else []
        ranks = cost.ranks[:_MOST_RANKS]
        record = replace(
            record, cause=cost.cause.value, where=cost.where, ranks=ranks, nodes=tuple(nodes[:_MOST_RANKS])
        )
    incident = Incident(
        secrets.token_hex(5),
        *job.key,
        job.relayed,
        job.world.size,
        began,
        began,
        kind=Kind.SLOWDOWN,
        summary=clean(words.sentences(job, speed).removesuffix("."), 2000),
        fragment=job.world.is_fragment,
        slowdown=record,
    )
    return _up_to_date(incident, speed)


def _up_to_date(incident: Incident, speed: Speed) -> Incident:
    """Steps that have recovered no longer tell what the slow ones took."""
    assert incident.slowdown
    record, elapsed = incident.slowdown, max(speed.measured_at - incident.seen, 0.0)
    step = record.step_seconds if speed.slowed_since is None else speed.step_seconds
    lost = record.lost_seconds + elapsed * max(1 - record.usual_step_seconds / step, 0.0)
    return replace(
        incident, seen=incident.seen + elapsed, slowdown=replace(record, step_seconds=step, lost_seconds=lost)
    )


def _close_if_over(index: IncidentIndex, incident: Incident, job: WorldStatus | None, now: float) -> None:
    ended = job is not None and bool(job.world.ended_at or not job.current)
    if job and job.speed and (ended or job.is_running):
        incident = _up_to_date(incident, job.speed) if now - incident.seen < OUT_OF_SIGHT_SECONDS else incident
        index.put(replace(incident, ended=incident.seen, outcome=Outcome.ENDED if ended else Outcome.RESUMED))
    elif ended or now - incident.seen >= OUT_OF_SIGHT_SECONDS:
        index.put(replace(incident, ended=incident.seen, outcome=Outcome.ENDED))
