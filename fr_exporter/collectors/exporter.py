"""Metrics of the exporter's own health and usage."""

import contextlib
import platform
from collections import Counter
from collections.abc import Iterator

import psutil

from fr_exporter import __version__
from fr_exporter.collectors.metric import JOB, WORLD, Metric, Sample
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.source import Source

BUILD = Metric("fr_exporter_build_info", "gauge", ("version", "python"), "1.")
SERVES = Metric("fr_exporter_training_job_info", "gauge", JOB, "1; present where the exporter serves one named job.")
RANKS = Metric("fr_exporter_ranks", "gauge", ("source",), "Ranks in sight, by where they are seen.")
READ = Metric("fr_exporter_files_read_total", "counter", (), "Dumps and samples decoded.")
REFUSED = Metric("fr_exporter_files_refused_total", "counter", ("reason",), "Files refused.")
UNREADABLE = Metric("fr_exporter_unreadable_files", "gauge", (), "Files, folders and workers that cannot be read now.")
INPUTS = Metric(
    "fr_exporter_readable_inputs",
    "gauge",
    ("kind",),
    "Dump directories, stats directories and workers that answer. With the kind `probe`, it is 0 while no Python in "
    "a pod of the chart's has started with the probe.",
)
FEED_AGE = Metric("fr_exporter_feed_age_seconds", "gauge", ("feed",), "Time since the feed last read its input.")
UNJUDGED = Metric(
    "fr_exporter_unjudged_worlds", "gauge", (), "Worlds with no verdict through a fault of the exporter's."
)
SIDECARS = Metric("fr_exporter_sidecars", "gauge", ("state",), "A hub's sidecars that are `answering` or `failing`.")
DISCOVERY = Metric("fr_exporter_discovery_success", "gauge", ("source",), "Whether a hub's source of sidecars answers.")
MISSED = Metric(
    "fr_exporter_entries_missed_total",
    "counter",
    WORLD,
    "Collectives that left a ring before their members were compared.",
)
CPU = Metric("fr_exporter_cpu_seconds_total", "counter", (), "CPU time, workers included.")
MEMORY = Metric("fr_exporter_resident_memory_bytes", "gauge", (), "Resident memory, workers included.")
DESCRIPTORS = Metric("fr_exporter_open_fds", "gauge", (), "Open file descriptors.")


def collect(snapshot: Snapshot) -> Iterator[Sample]:
    yield BUILD((__version__, platform.python_version()), 1)
    if snapshot.training_job:
        yield SERVES((snapshot.training_job,), 1)
    for source in (Source.PROBE, Source.DUMPS, Source.CONTROL_PLANE, Source.SIDECARS):
        yield RANKS((source.value,), sum(len(job.world.ranks) for job in snapshot.jobs if job.source == source))
    yield READ((), snapshot.files_read)
    for reason, count in sorted(snapshot.files_refused.items()):
        yield REFUSED((reason,), count)
    yield UNREADABLE((), len(snapshot.unreadable))
    readable: Counter[str] = Counter()
    for place in snapshot.watched:
        readable[place.kind] += place.readable
    for kind, count in readable.items():
        yield INPUTS((kind,), count)
    for feed, polled_at in snapshot.polled_at.items():
        yield FEED_AGE((feed,), max(snapshot.taken_at - polled_at, 0.0))
    yield UNJUDGED((), snapshot.unjudged)
    if sources := [place for place in snapshot.watched if place.kind == "discovery"]:
        yield from (DISCOVERY((source.path,), source.readable) for source in sources)
        yield SIDECARS(("answering",), readable["sidecar"])
        yield SIDECARS(("failing",), sum(place.kind == "sidecar" for place in snapshot.watched) - readable["sidecar"])

    process = psutil.Process()
    cpu, memory = sum(process.cpu_times()[:4]), process.memory_info().rss
    for pid in _children():
        with contextlib.suppress(psutil.Error):
            worker = psutil.Process(pid)
            cpu, memory = cpu + sum(worker.cpu_times()[:2]), memory + worker.memory_info().rss
    yield CPU((), cpu)
    yield MEMORY((), memory)
    yield DESCRIPTORS((), process.num_fds())


def collect_job(job: WorldStatus) -> Iterator[Sample]:
    if job.timings.compared:
        yield MISSED((job.name, job.label), job.timings.missed)


def _children() -> list[int]:
    """This process's children. psutil's own `children` would read every process on the host."""
    pids: list[int] = []
    for thread in psutil.Process().threads():
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread.id}/children") as listing:
            pids += map(int, listing.read().split())
    return pids
