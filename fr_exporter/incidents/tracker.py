"""Makes one incident of each hang, from snapshot to snapshot. It has no clock and does no I/O."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace

from fr_exporter.incidents.book import Book
from fr_exporter.incidents.hang import Hang, ended_at, hang_of
from fr_exporter.incidents.places import Places
from fr_exporter.incidents.record import brought_up_to_date, pages
from fr_exporter.incidents.triage import Thresholds, Triage
from fr_exporter.model.incident import Assessment, Incident, Outcome, WorldKey
from fr_exporter.model.rank import STARTING
from fr_exporter.model.snapshot import Job, Snapshot
from fr_exporter.model.verdict import Activity, State

OLD_DUMPS_SECONDS = 600.0  # older ones are a post-mortem, and no news
OUT_OF_SIGHT_SECONDS = 300.0  # before a world that has gone is taken to have ended
_REPLACED_SECONDS = 10.0  # the same, where its job has begun another
_RESTART_SECONDS = 1800.0  # a job that begins again later than this was not restarted, but run anew
_MOVING_SECONDS = 2.0
_SLACK = 1.0


@dataclass(frozen=True, slots=True)
class Sighting:
    """An incident, with the verdict that shows it now."""

    id: str | None  # None for old dumps, which are assessed and never recorded
    job: Job
    hang: Hang
    assessments: tuple[Assessment, ...]
    due: bool = False  # a culprit pages, or with none, the wait is as long as would make one page


class Tracker:
    def __init__(self, book: Book, thresholds: Thresholds) -> None:
        self._book, self._thresholds = book, thresholds
        self._followed: dict[str, tuple[Triage, Places]] = {}
        self._old_dumps: dict[Job, Sighting] = {}
        self._missed_since: dict[str, float] = {}
        self._newest: dict[tuple[str, str], float] = {}  # by job: when its newest live world began

    def update(self, snapshot: Snapshot) -> list[Sighting]:
        now = snapshot.taken_at
        sightings = list(filter(None, (self._old_dumps.get(job) or self._sight(job, now) for job in snapshot.jobs)))
        self._old_dumps = {sighting.job: sighting for sighting in sightings if sighting.id is None}
        shown = {sighting.id for sighting in sightings}
        self._note_starts(snapshot.jobs)
        jobs = {job.key: job for job in snapshot.jobs}
        missed = [incident for incident in self._book.open() if incident.id not in shown]
        self._missed_since = {incident.id: self._missed_since.get(incident.id, now) for incident in missed}
        for incident in missed:
            self._close_if_over(incident, jobs, now)
        self._followed = {id: own for id, own in self._followed.items() if id in shown or id in self._missed_since}
        return sightings

    def _sight(self, job: Job, now: float) -> Sighting | None:
        hang = hang_of(job, now)
        if hang is None:
            return None
        incident = self._book.latest(job.key)
        if incident and not job.live and hang.seen < incident.began - _SLACK:  # what an earlier pause has left behind
            return None
        if incident and not _is_the_same(incident, job, hang):
            if incident.ended is None:  # it was over, and the next had begun, between two looks
                self._close(incident, incident.seen, Outcome.RESTARTED if _ran_anew(incident, job) else Outcome.RESUMED)
            incident = None
        if incident is None:
            if not job.live and now - hang.seen > OLD_DUMPS_SECONDS:
                return Sighting(None, job, hang, Triage(self._thresholds, {}).assess(job, hang))
            incident = Incident(secrets.token_hex(5), *job.key, job.relayed, job.world.size, hang.began, hang.seen)
        if incident.id not in self._followed:
            self._followed[incident.id] = Triage(self._thresholds, self._book.pauses(incident.owner)), Places()
        triage, places = self._followed[incident.id]
        assessments = triage.assess(job, hang)
        incident = brought_up_to_date(incident, job, hang, assessments, places, now)
        if hang.over:
            restarted = incident.outcome is Outcome.RESTARTED or self._was_replaced(incident, hang.seen)
            incident = replace(incident, ended=hang.seen, outcome=Outcome.RESTARTED if restarted else Outcome.ENDED)
        elif job.live:  # it may have been given up while out of sight
            incident = replace(incident, ended=None, outcome=None)
        self._book.put(incident)
        long = hang.failed or hang.waited >= self._thresholds.ordinary(hang.timeout)
        return Sighting(incident.id, job, hang, assessments, any(map(pages, assessments)) if assessments else long)

    def _close_if_over(self, incident: Incident, jobs: dict[WorldKey, Job], now: float) -> None:
        job, missed_for = jobs.get(incident.key), now - self._missed_since[incident.id]
        doing = set(job.verdict.activity.values()) if job and job.live and job.verdict.state is State.HEALTHY else set()
        # Ranks whose wait has failed seem to move for a moment, since it is retired like any other.
        moves = bool(doing & {Activity.RUNNING, Activity.PAUSED}) and missed_for >= _MOVING_SECONDS
        falls = bool(doing & {Activity.FAILED, Activity.DEAD}) and missed_for < OUT_OF_SIGHT_SECONDS
        replaced = self._was_replaced(incident, incident.seen)
        if job and _ran_anew(incident, job):
            self._close(incident, incident.seen, Outcome.RESTARTED)
        elif (moves and not falls) or doing == {Activity.EXITED} or _has_started(incident, jobs, missed_for):
            self._close(incident, incident.seen, Outcome.RESUMED)
        elif (job and ended_at(job)) or missed_for >= (_REPLACED_SECONDS if replaced else OUT_OF_SIGHT_SECONDS):
            end = max((job and ended_at(job)) or 0.0, incident.seen)
            self._close(incident, end, Outcome.RESTARTED if replaced else Outcome.ENDED)

    def _close(self, incident: Incident, at: float, outcome: Outcome) -> None:
        self._book.put(replace(incident, ended=at, outcome=outcome))

    def _note_starts(self, jobs: Iterable[Job]) -> None:
        """A scheduler takes a while to restart a job, so an incident that has ended may yet turn out so."""
        before, self._newest = self._newest, {}
        for job in jobs:
            if job.live and job.started_at:
                owner = (job.name, job.namespace)
                self._newest[owner] = max(job.started_at, self._newest.get(owner, 0.0))
        if any(started > before.get(owner, 0.0) + _SLACK for owner, started in self._newest.items()):
            for incident in self._book.incidents():
                if incident.outcome is Outcome.ENDED and self._was_replaced(incident, incident.ended or 0.0):
                    self._book.put(replace(incident, outcome=Outcome.RESTARTED))

    def _was_replaced(self, incident: Incident, end: float) -> bool:
        """A world that began while this one still stood is another job of the same name, or a helper."""
        started = self._newest.get(incident.owner, 0.0)
        return started > incident.began + _SLACK and end - _REPLACED_SECONDS < started < end + _RESTART_SECONDS


def _is_the_same(incident: Incident, job: Job, hang: Hang) -> bool:
    if _ran_anew(incident, job):
        return False
    if not hang.dated:
        return incident.outcome is not Outcome.RESUMED
    if incident.outcome is Outcome.RESUMED:  # the next wait may begin at once, but not before this one was seen
        return hang.began < incident.began + _SLACK
    # When ranks fall, their waits go, and with them the time at which all this began.
    return hang.began <= incident.seen - _SLACK or hang.began < incident.began + _SLACK or _fell_in(incident, hang)


def _has_started(incident: Incident, jobs: dict[WorldKey, Job], missed_for: float) -> bool:
    """Ranks that are starting show under a label of their own, which they leave for their world's."""
    if not incident.world.startswith(STARTING) or missed_for >= _REPLACED_SECONDS:
        return False
    if job := jobs.get(incident.key):
        return job.verdict.state is State.HEALTHY
    return any((j.name, j.namespace) == incident.owner and j.live and not ended_at(j) for j in jobs.values())


def _fell_in(incident: Incident, hang: Hang) -> bool:
    return hang.fell_at is not None and hang.began <= incident.seen + _REPLACED_SECONDS


def _ran_anew(incident: Incident, job: Job) -> bool:
    """A job that is run again with the same rendezvous has the same label."""
    return job.live and (job.started_at or 0.0) > incident.began + _SLACK
