"""Reads one stats file: what its process reports, and whether that process still lives."""

import contextlib
import json
import os
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, TypeVar

import psutil

from fr_exporter.feeds.decoding.decoder import Decoder, Outcome, Task
from fr_exporter.feeds.stats.py_spy import PySpyReader, Subject
from fr_exporter.feeds.stats.steps import StepsReader
from fr_exporter.model.dump import Dump
from fr_exporter.model.outside import OutsideStack
from fr_exporter.model.rank import End, Ending, Probe, Rank, Usage
from fr_exporter.model.steps import StepReport
from fr_exporter.model.text import clean
from fr_exporter.recorder.live import schema, sections
from fr_exporter.recorder.live.checked import MALFORMED
from fr_exporter.recorder.live.gpu import read_reading
from fr_exporter.recorder.live.rank import RankHistory, live_rank
from fr_exporter.recorder.live.records import in_weight_sync
from fr_exporter.recorder.live.setup import Start, read_setup, read_start
from fr_exporter.recorder.refusal import Refused
from fr_exporter.stats.layout import SAMPLE_SUFFIX, STATUS_SUFFIX, TERMINATED_SUFFIX
from fr_exporter.stats.reader import Section, StatsError, StatsFile, read_stats

T = TypeVar("T")
_HEARTBEAT_SLACK = 0.75
_USAGE_SECONDS = 2.0
_LOOK_FROM_OUTSIDE_SECONDS = 1.5  # of silence, or of waiting for a DataLoader worker


class StatsFileReader:
    def __init__(self, path: str) -> None:
        self.path = path
        self.file: StatsFile | None = None
        self.process = schema.ProcessSection()
        self.identity: sections.Identity | None = None
        self.pulse: schema.HeartbeatSection | None = None
        self.end: End | None = None  # of its part in its world, which `destroy_process_group` also is
        self.gone_since: float | None = None
        self.memory = RankHistory()
        self._steps = StepsReader()
        self.sample_problem: Refused | None = None
        self._start: Start | None = None
        self._decoded: dict[str, tuple[Section, Any]] = {}
        self._heard_at = 0.0  # on the monotonic clock, which a step of the wall clock cannot move
        self._locked_at = 0.0
        self._lock_lost = False
        self._usage: tuple[float, Usage | None] = (-_USAGE_SECONDS, None)
        self._outside = PySpyReader()
        self._sample_stamp: object = None
        self._loading: Future[list[Outcome]] | None = None

    def read(self, now: float, clock: float) -> None:
        """Reads the file again. Raises OSError or StatsError."""
        before, was_unlocked = self.pulse, self.file is not None and not self.file.locked
        self.file = file = read_stats(self.path, self.file)
        self.process = self._section("process", sections.read_process) or self.process
        identity, pulse = self._section("rank", sections.read_identity), self._section("pulse", sections.read_pulse)
        self._start = None if identity and pulse else self._section("start", read_start)
        if self._start:
            identity, pulse = self._start.identity, self._start.pulse
        if identity and pulse and identity.epoch == pulse.epoch:
            if self.identity and self.identity.epoch != identity.epoch:
                self.memory = RankHistory()
            self.identity, self.pulse = identity, pulse
        self._section("stack", sections.read_stack)  # so that `rank` cannot fail
        self._section("pause", sections.read_pause)
        self._section("gpu", read_reading)
        self._section("setup", read_setup)
        if self.pulse and self.pulse is not before:
            self._heard_at = clock if before else clock - max(now - self.pulse.at, 0.0)
            # Closing any descriptor of the file drops the lock, and then only silence says anything.
            self._lock_lost = self._lock_lost or was_unlocked
        if file.locked or self._lock_lost:
            self._locked_at, self.gone_since = now, None
        elif self.gone_since is None:
            self.gone_since = now if self._locked_at else min(now, os.stat(self.path).st_mtime)
        self.end = self._ending()
        if clock - self._usage[0] >= _USAGE_SECONDS or self.silent_for(clock) > _HEARTBEAT_SLACK:
            self._usage = (clock, _usage(file.pid))
        self._outside.follow(self._out_of_the_probes_sight(clock), clock)

    @property
    def starting(self) -> bool:
        """Whether the rank has no world yet. Its identity then names its launch."""
        return self._start is not None

    def silent_for(self, clock: float) -> float:
        return clock - self._heard_at

    def advances(self, clock: float) -> bool:
        """Whether it is a rank that has just made progress, and has just been heard."""
        if self.pulse is None or self.end or self.gone_since is not None:
            return False
        return self.pulse.idle_seconds < _HEARTBEAT_SLACK and self.silent_for(clock) < _HEARTBEAT_SLACK

    def fetch_sample(self, decoder: Decoder) -> bool:
        """Starts or collects the decoding of a sample, without blocking. True if a new one has arrived."""
        if self._loading is None:
            with contextlib.suppress(OSError):
                status = os.stat(self.path + SAMPLE_SUFFIX)
                if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._sample_stamp:
                    self._sample_stamp = stamp
                    self._loading = decoder.submit([Task(self.path + SAMPLE_SUFFIX, 0, 0.0)])
            return False
        if not self._loading.done():
            return False
        (outcome,), self._loading = self._loading.result(), None
        self.sample_problem = outcome if isinstance(outcome, Refused) else None
        if (
            isinstance(outcome, Dump)
            and outcome.origin
            and self.identity
            and outcome.origin.world == self.identity.world
        ):
            self.memory.learn(outcome)
            return True
        return False

    @property
    def loading(self) -> bool:
        return self._loading is not None

    def rank(self, now: float, clock: float, dump_visible: Callable[[str], bool]) -> Rank:
        assert self.file
        assert self.identity
        assert self.pulse
        identity, pulse = self.identity, self.pulse
        rank = live_rank(
            identity,
            pulse,
            self._start.stack if self._start else self._section("stack", sections.read_stack),
            self.memory,
            syncing=in_weight_sync(self.file),
            now=now,
            gpu=self._section("gpu", read_reading),
        )
        pause = self._section("pause", sections.read_pause)
        probe = Probe(
            host=self.process.host,
            local_rank=identity.local_rank,
            gpu_uuid=identity.gpu_uuid,
            recorder=pulse.recorder,
            dump_path=clean(identity.dump_path, 512),
            dump_visible=dump_visible(identity.dump_path) if identity.dump_path else None,
            silent_seconds=0.0 if self.end else self.silent_for(clock),
            busy=pulse.busy,
            pause=pause.reason if pause and pause.until > now else "",
            waiting_seconds=pulse.waiting_seconds if pulse.recorder == "on" else None,
            cpu_seconds=pulse.cpu_seconds,
            end=self.end,
            problem=pulse.problem,
            launch=identity.launch,
            pid=self.process.pid or None,
            outside=self._outside.stack or self._worker_stack(),
            usage=self._usage[1],
        )
        if probe.outside and probe.outside.frames and not probe.outside.of_worker:
            rank = replace(rank, stack=probe.outside.frames)
        epoch, setup = (0, self._start.setup) if self._start else self._section("setup", read_setup) or (0, None)
        return replace(rank, probe=probe, setup=setup if epoch == identity.epoch else None)

    def steps(self) -> StepReport | None:
        identity = self.identity
        return self._steps.report(self.file, identity.epoch, identity.rank) if self.file and identity else None

    def delete_siblings(self) -> None:
        for suffix in (SAMPLE_SUFFIX, SAMPLE_SUFFIX + ".tmp", STATUS_SUFFIX, TERMINATED_SUFFIX):
            with contextlib.suppress(OSError):
                os.unlink(self.path + suffix)

    def _out_of_the_probes_sight(self, clock: float) -> Subject | None:
        if not (self.file and self.identity and self.pulse) or self.end or self.pulse.busy:
            return None
        pulse = self.pulse
        if self.silent_for(clock) >= _LOOK_FROM_OUTSIDE_SECONDS:
            return Subject(self.process.pid, False, self.file.pid, self.identity.thread, pulse.at)
        if (worker := self._worker_stack()) and not worker.frames:
            return Subject(worker.pid, True, self.file.pid, "", (pulse.epoch, pulse.progress))
        return None

    def _worker_stack(self) -> OutsideStack | None:
        """Of the DataLoader worker that the rank waits for. It has no frames unless the worker has answered."""
        pulse, stack = self.pulse, self._section("stack", sections.read_stack)
        if not (pulse and stack and stack.worker) or self.end or pulse.idle_seconds < _LOOK_FROM_OUTSIDE_SECONDS:
            return None
        current = (stack.epoch, stack.progress) == (pulse.epoch, pulse.progress)
        return OutsideStack(stack.worker, True, stack.worker_frames) if current else None

    def _ending(self) -> End | None:
        if self.identity is None or self.pulse is None:
            return None
        epoch, said = self._section("end", sections.read_end) or (None, None)
        if epoch == self.identity.epoch:
            return said
        if self.gone_since is None:
            return None
        with contextlib.suppress(OSError):
            marker = os.stat(self.path + TERMINATED_SUFFIX)
            if marker.st_size:
                return End(Ending.TERMINATED, marker.st_mtime, marker.st_mtime + 0.01)  # file times are coarse
        earliest = max(self.pulse.at, self._locked_at)
        return End(
            Ending.VANISHED, earliest, self.gone_since + 0.05 if self._locked_at else earliest + _HEARTBEAT_SLACK
        )

    def _section(self, name: str, read: Callable[[Any], T]) -> T | None:
        section = self.file.sections.get(name) if self.file else None
        if section is None:
            return None
        known = self._decoded.get(name)
        if known is None or known[0] is not section:
            try:
                known = self._decoded[name] = (section, read(json.loads(section.payload)))
            except MALFORMED as error:
                raise StatsError(f"the {name} section is malformed: {clean(repr(error))}") from None
        value: T = known[1]
        return value


def _usage(pid: int | None) -> Usage | None:
    if pid is None:
        return None
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            times = process.cpu_times()
            return Usage(times.user + times.system, process.memory_info().rss, process.status())
    except psutil.Error:
        return None
