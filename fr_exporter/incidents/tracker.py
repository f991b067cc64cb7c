"""Makes one incident of each hang, from snapshot to snapshot. It has no clock and does no I/O."""

import secrets
from collections.abc import Iterable
from dataclasses import replace

from fr_exporter.incidents.index import IncidentIndex
from fr_exporter.incidents.record import brought_up_to_date
from fr_exporter.model.incident import Incident, Outcome, WorldKey
from fr_exporter.model.rank import STARTING
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.verdict import ADVANCING, Activity, Hang, State

OUT_OF_SIGHT_SECONDS = 300.0  # before a world that has gone is taken to have ended
_REPLACED_SECONDS = 10.0  # the same, where its job has begun another
_RESTART_SECONDS = 1800.0  # a job that begins again later than this was not restarted, but run anew
_DUMPS_SETTLE_SECONDS = 60.0  # a dying job's dumps arrive one by one
_MOVING_SECONDS = 2.0
_SLACK = 1.0


class IncidentTracker:
    def __init__(self, index: IncidentIndex) -> None:
        self._index = index
        self._missed_since: dict[str, float] = {}
        self._newest: dict[tuple[str, str], float] = {}  # by job: when its newest live world began

    def update(self, snapshot: Snapshot) -> dict[str, WorldStatus]:
        """Returns the incidents that a verdict shows now, by their ids."""
        now = snapshot.taken_at
        shown = {id: job for job in snapshot.jobs if (id := self._follow(job, now))}
        self._note_starts(snapshot.jobs)
        jobs = {job.key: job for job in snapshot.jobs}
        missed = [incident for incident in self._index.open() if incident.id not in shown]
        self._missed_since = {incident.id: self._missed_since.get(incident.id, now) for incident in missed}
        for incident in missed:
            self._close_if_over(incident, jobs, now)
        return shown

    def _follow(self, job: WorldStatus, now: float) -> str | None:
        verdict, hang = job.verdict, job.verdict.hang
        # A job that stands still as a whole, as in an evaluation, is no incident until that has lasted too long.
        if hang is None or not (verdict.due or verdict.state in (State.DESYNC, State.STALLED)):
            return None
        incident = self._index.latest(job.key)
        if incident and not job.live and hang.seen < incident.began - _SLACK:  # what an earlier pause has left behind
            return None
        if incident and not _is_the_same(incident, job, hang):
            if incident.ended is None:  # it was over, and the next had begun, between two looks
                self._close(incident, incident.seen, Outcome.RESTARTED if _ran_anew(incident, job) else Outcome.RESUMED)
            incident = None
        if incident is None:
            if not (job.live or job.current):  # old dumps are a post-mortem, and no news
                return None
            incident = Incident(secrets.token_hex(5), *job.key, job.relayed, job.world.size, hang.began, hang.seen)
        incident = brought_up_to_date(incident, job, hang, now)
        if (job.world.ended_at or not job.current) if job.live else now - hang.seen >= _DUMPS_SETTLE_SECONDS:
            restarted = incident.outcome is Outcome.RESTARTED or self._was_replaced(incident, hang.seen)
            incident = replace(incident, ended=hang.seen, outcome=Outcome.RESTARTED if restarted else Outcome.ENDED)
        elif job.live:  # it may have been given up while out of sight
            incident = replace(incident, ended=None, outcome=None)
        self._index.put(incident)
        return incident.id

    def _close_if_over(self, incident: Incident, jobs: dict[WorldKey, WorldStatus], now: float) -> None:
        job, missed_for = jobs.get(incident.key), now - self._missed_since[incident.id]
        doing = set(job.verdict.activity.values()) if job and job.live and job.verdict.state is State.HEALTHY else set()
        # Ranks whose wait has failed seem to move for a moment, since it is retired like any other.
        moves = bool(doing & ADVANCING) and missed_for >= _MOVING_SECONDS
        fails = bool(doing & {Activity.FAILED, Activity.DEAD}) and missed_for < OUT_OF_SIGHT_SECONDS
        replaced = self._was_replaced(incident, incident.seen)
        long_gone = now - incident.seen >= OUT_OF_SIGHT_SECONDS  # also while no exporter ran
        if job and _ran_anew(incident, job):
            self._close(incident, incident.seen, Outcome.RESTARTED)
        elif (
            (moves and not fails)
            or (job and job.verdict.state is State.STANDSTILL)
            or doing == {Activity.EXITED}
            or _has_started(incident, jobs, missed_for)
        ):
            self._close(incident, incident.seen, Outcome.RESUMED)
        elif (job and job.world.ended_at) or (missed_for >= _REPLACED_SECONDS and (replaced or long_gone)):
            end = max((job and job.world.ended_at) or 0.0, incident.seen)
            self._close(incident, end, Outcome.RESTARTED if replaced else Outcome.ENDED)

    def _close(self, incident: Incident, at: float, outcome: Outcome) -> None:
        self._index.put(replace(incident, ended=at, outcome=outcome))

    def _note_starts(self, jobs: Iterable[WorldStatus]) -> None:
        """Marks ended incidents as restarted when their job begins again, which a scheduler can take a while to do."""
        before, self._newest = self._newest, {}
        for job in jobs:
            if job.live and job.started_at:
                owner = (job.name, job.namespace)
                self._newest[owner] = max(job.started_at, self._newest.get(owner, 0.0))
        if any(started > before.get(owner, 0.0) + _SLACK for owner, started in self._newest.items()):
            for incident in self._index.incidents():
                if incident.outcome is Outcome.ENDED and self._was_replaced(incident, incident.ended or 0.0):
                    self._index.put(replace(incident, outcome=Outcome.RESTARTED))

    def _was_replaced(self, incident: Incident, end: float) -> bool:
        """Whether the job began again after this incident. A world that began during it is a helper or another job."""
        started = self._newest.get(incident.owner, 0.0)
        return started > incident.began + _SLACK and end - _REPLACED_SECONDS < started < end + _RESTART_SECONDS


def _is_the_same(incident: Incident, job: WorldStatus, hang: Hang) -> bool:
    if _ran_anew(incident, job):
        return False
    if not hang.dated:
        return incident.outcome is not Outcome.RESUMED
    if incident.outcome is Outcome.RESUMED:  # the next wait may begin at once, but not before this one was seen
        return hang.began < incident.began + _SLACK
    # When ranks fail, their waits go, and with them the time at which all this began.
    return hang.began <= incident.seen - _SLACK or hang.began < incident.began + _SLACK or _failed_in(incident, hang)


def _has_started(incident: Incident, jobs: dict[WorldKey, WorldStatus], missed_for: float) -> bool:
    """Whether the incident's starting ranks have joined their world, and so left their temporary label."""
    if not incident.world.startswith(STARTING) or missed_for >= _REPLACED_SECONDS:
        return False
    if job := jobs.get(incident.key):
        return job.verdict.state is State.HEALTHY
    return any((j.name, j.namespace) == incident.owner and j.live and not j.world.ended_at for j in jobs.values())


def _failed_in(incident: Incident, hang: Hang) -> bool:
    return hang.failed_at is not None and hang.began <= incident.seen + _REPLACED_SECONDS


def _ran_anew(incident: Incident, job: WorldStatus) -> bool:
    """Whether the job has been run again since. With the same rendezvous, it has the same label."""
    return job.live and (job.started_at or 0.0) > incident.began + _SLACK
