"""Writes verdicts to the log of `run --serve`'s own job, and with --end-hang ends that job."""

import contextlib
import logging
import os
import re
import signal
import socket
import sys
import time
from collections.abc import Iterable

import psutil

from fr_exporter.cli.run.supervisor import END_HANG_VARIABLE, JOB_VARIABLE
from fr_exporter.cli.terminal import plain
from fr_exporter.feeds.settings import Settings
from fr_exporter.incidents.manager import IncidentManager
from fr_exporter.model.incident import Incident, IncidentAction, WorldKey
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.text import clean
from fr_exporter.model.verdict import State
from fr_exporter.report.incident import course, gpu_time
from fr_exporter.report.summary import summary

_SETTLE_SECONDS = 30.0  # the longest that a disk, a webhook or --on-hang can put off the end


class OwnJob:
    def __init__(
        self, manager: IncidentManager, settings: Settings, process: psutil.Process, run: str, *, end_hang: bool
    ) -> None:
        self._manager, self._settings, self._process, self._run, self._end_hang = (
            manager,
            settings,
            process,
            run,
            end_hang,
        )
        self._worlds: set[WorldKey] = set()
        self._told: dict[str, object] = {}
        self._due_at: dict[str, float] = {}
        self._ended = False
        self._named: dict[WorldKey, object] = {}
        self._started_at = process.create_time()

    def announce(self, snapshot: Snapshot) -> None:
        """Writes the verdict's sentence as soon as it names a rank, or is due to page without one."""
        for job in snapshot.jobs:
            verdict = job.verdict
            named = [(culprit.rank, culprit.cause) for culprit in verdict.culprits] or verdict.suspects
            news = named or (verdict.due and verdict.state)
            if news and news != self._named.get(job.key) and not self._ended and self.is_ours(job):
                _write([f"{job.name}: {clean(summary(job), 2000)}"])
            self._named[job.key] = news

    def follow(self, incident: Incident, job: WorldStatus) -> None:
        verdict = job.verdict
        if self._ended or not self.is_ours(job):
            return
        if self._end_hang and verdict.end and not self._works_on():
            waited = time.monotonic() - self._due_at.setdefault(incident.id, time.monotonic())
            if self._manager.settled(incident) or waited >= _SETTLE_SECONDS:
                self._end(incident, job)
        elif verdict.due or verdict.notify or (verdict.hang and verdict.hang.failed_at):
            named = [(culprit.rank, culprit.cause) for culprit in incident.culprits]
            if self._told.get(incident.id) != named:
                self._told[incident.id] = named
                _tell(incident, job, "")

    def _works_on(self) -> bool:
        """Whether another world of this command still works, such as a replica or another run of a sweep."""
        living = (job for job in self._manager.snapshot.jobs if job.live and not job.world.ended_at)
        return any((job.verdict.state is State.HEALTHY or job.verdict.spared) and self.is_ours(job) for job in living)

    def is_ours(self, job: WorldStatus) -> bool:
        """Whether the world belongs to our command. Other jobs of the same user can share the stats directory."""
        if job.key not in self._worlds:
            ours = {(socket.gethostname(), pid) for pid in self._pids()}
            probes = (rank.probe for rank in job.world.ranks.values() if rank.probe)
            named = job.relayed and job.name == self._settings.training_job  # as when the command is srun
            named = named and (job.started_at or 0.0) >= self._started_at  # a name is not unique
            if named or any((probe.host, probe.pid) in ours for probe in probes):
                self._worlds.add(job.key)
        return job.key in self._worlds

    def _pids(self) -> Iterable[int]:
        with contextlib.suppress(OSError):
            names = os.listdir(self._settings.stats_dir or "")
            return [int(match[1]) for name in names if (match := re.match(re.escape(self._run) + r"(\d+)-", name))]
        return []

    def _end(self, incident: Incident, job: WorldStatus) -> None:
        """Writes the verdict, and then kills the job. The order matters, since a scheduler ends this process with the
        job's. SIGKILL keeps the job from logging after the verdict, or exiting with success."""
        self._ended = True
        try:
            # A container's first process inherits orphans, and so counts this exporter among its children.
            ours = {psutil.Process(), *psutil.Process().children(recursive=True)}
            family = [p for p in self._process.children(recursive=True) if p not in ours and p.pid != os.getppid()]
        except psutil.NoSuchProcess:
            return
        self._manager.archive.index.mark(incident.id, IncidentAction.END_HANG)
        self._manager.archive.catch_up(2.0)
        logging.disable(logging.WARNING)
        try:
            _tell(incident, job, " Ending it, as --end-hang asks.")
            _signal(family, signal.SIGSTOP)
        finally:
            killed = _signal([self._process, *family], signal.SIGKILL)
            if self._process.pid == 1:  # a container's first process gets only the signals that it handles
                _signal([self._process], signal.SIGTERM)
        self._manager.count("end_hang", killed)


def follow_own_job(manager: IncidentManager, settings: Settings) -> OwnJob | None:
    # It is taken out, or a job that --on-hang submits would inherit it, and take this pid for one of its own machine.
    pid, _, run = os.environ.pop(JOB_VARIABLE, "").partition(":")
    if pid.isdecimal():
        with contextlib.suppress(psutil.NoSuchProcess):
            end_hang = bool(os.environ.get(END_HANG_VARIABLE))
            own = OwnJob(manager, settings, psutil.Process(int(pid)), run, end_hang=end_hang)
            manager.followers.append(own.follow)
            return own
    return None


def _tell(incident: Incident, job: WorldStatus, action: str) -> None:
    from fr_exporter.cli.terminal_report import report_lines

    heading, *details = filter(None, map(plain, report_lines(Snapshot(jobs=(job,)))))
    cost = f"The job {course(incident)}, with {gpu_time(incident.gpu_seconds_lost)} lost (incident {incident.id})."
    _write([cost + action, *details, heading])


def _write(lines: Iterable[str]) -> None:
    with contextlib.suppress(OSError):  # nobody reads the log any longer
        sys.stderr.write("".join(f"fr-exporter: {line}\n" for line in lines))
        sys.stderr.flush()


def _signal(processes: Iterable[psutil.Process], number: int) -> bool:
    """Signals each process, and returns whether all were reached. psutil refuses a pid that has been reused."""
    reached_all = True
    for process in processes:
        try:
            process.send_signal(number)
        except psutil.NoSuchProcess:
            pass
        except psutil.AccessDenied:
            reached_all = False
    return reached_all
