"""Makes one incident of each stuck weight sync that no world's incident tells of. It has no clock and does no I/O."""

import secrets
from dataclasses import replace

from fr_exporter.incidents.index import IncidentIndex
from fr_exporter.incidents.tracker import OUT_OF_SIGHT_SECONDS
from fr_exporter.model.incident import Incident, Outcome
from fr_exporter.model.snapshot import Snapshot
from fr_exporter.model.verdict import Kind
from fr_exporter.report import weight_sync as words

_SAME_SYNC_SECONDS = 2.0  # a hub's idea of a sidecar's clock can change


def follow_stuck_syncs(index: IncidentIndex, snapshot: Snapshot) -> list[Incident]:
    """Returns the incidents that go on. They have no world and no ranks."""
    now = snapshot.taken_at
    for incident in _open(index):
        index.put(_up_to_date(incident, snapshot))
    told = {incident.owner for incident in (*index.open(), *_open(index)) if incident.telling}
    for status in snapshot.stuck_syncs:
        if status.running and (status.job, status.namespace) not in told:
            key, began = (status.job, "", status.namespace), status.running.since
            incident = Incident(secrets.token_hex(5), *key, False, 0, began, now, kind=Kind.WEIGHT_SYNC)
            index.put(_up_to_date(incident, snapshot))
    return _open(index)


def _open(index: IncidentIndex) -> list[Incident]:
    return [incident for incident in index.incidents() if incident.kind is Kind.WEIGHT_SYNC and incident.ended is None]


def _up_to_date(incident: Incident, snapshot: Snapshot) -> Incident:
    now = snapshot.taken_at
    statuses = [status for status in snapshot.syncs if (status.job, status.namespace) == incident.owner]
    for status in statuses:
        if status.running and abs(status.running.since - incident.began) < _SAME_SYNC_SECONDS:
            return replace(incident, seen=now, summary=words.stuck(status.running, now))
    if not statuses and now - incident.seen < OUT_OF_SIGHT_SECONDS:
        return incident
    succeeded = any(status.last_at > incident.seen - _SAME_SYNC_SECONDS for status in statuses)
    return replace(incident, ended=incident.seen, outcome=Outcome.RESUMED if succeeded else Outcome.ENDED)
