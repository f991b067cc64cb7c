"""Metrics of each rank's identity, state and resource use."""

import math
from collections.abc import Iterator

from fr_exporter.collectors.metric import RANK, WORLD, Metric, Sample
from fr_exporter.model.rank import Probe
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.source import Source

INFO = Metric(
    "fr_rank_info",
    "gauge",
    (*RANK, "host", "pod", "node", "local_rank", "gpu_uuid"),
    "1; for joins, with DCGM for one. `pod` and `node` are the exporter's own, so only a sidecar should set them.",
)
STATE = Metric(
    "fr_rank_state",
    "gauge",
    (*RANK, "state"),
    "1 for what the rank is doing: running, idle, waiting, blocked, paused, silent, exited, failed or dead.",
)
IDLE = Metric(
    "fr_rank_idle_seconds", "gauge", RANK, "Time without progress in any group; for a dump, by the file's time."
)
ENDED = Metric("fr_rank_end_timestamp_seconds", "gauge", (*RANK, "how"), "The latest that the rank can have ended.")
WAITED = Metric(
    "fr_rank_waiting_seconds_total",
    "counter",
    RANK,
    "Time with a collective unfinished, sampled at each heartbeat. "
    "Absent for a rank that also waits out of the recorder's sight, in gloo receives or CUDA graphs.",
)
CPU = Metric("fr_rank_cpu_seconds_total", "counter", RANK, "CPU time of the rank's process, where its pid is visible.")
MEMORY = Metric("fr_rank_resident_memory_bytes", "gauge", RANK, "Resident memory of the rank's process, likewise.")
PROCESS = Metric(
    "fr_rank_process_state", "gauge", (*RANK, "state"), "1 for the process's state, such as stopped or disk-sleep."
)
RECORDERS = Metric(
    "fr_probe_ranks",
    "gauge",
    (*WORLD, "recorder"),
    "Ranks with a probe, by whether their recorder is on, off or unavailable.",
)
INVISIBLE = Metric(
    "fr_probe_invisible_dump_ranks", "gauge", WORLD, "Ranks whose dump would go outside the watched directories."
)
PROBE_CPU = Metric("fr_probe_cpu_seconds_total", "counter", WORLD, "CPU time of the probes in sight, samples included.")


def collect(snapshot: Snapshot) -> Iterator[Sample]:
    for job in (job for job in snapshot.jobs if not job.relayed):
        for number, rank in job.world.ranks.items():
            probe = rank.probe or Probe()
            local_rank = "" if probe.local_rank is None else str(probe.local_rank)
            yield INFO(
                (job.name, job.label, str(number), probe.host, snapshot.pod, snapshot.node, local_rank, probe.gpu_uuid),
                1,
            )


def collect_job(job: WorldStatus) -> Iterator[Sample]:
    world = (job.name, job.label)
    for number, rank in () if job.relayed else job.world.ranks.items():
        who = (*world, str(number))
        yield STATE((*who, job.verdict.activity[number].value), 1)
        if math.isfinite(rank.idle_seconds):
            yield IDLE(who, rank.idle_seconds)
        if rank.end:
            yield ENDED((*who, rank.end.how.value), rank.end.latest)
        if rank.probe and rank.probe.waiting_seconds is not None and not (rank.unrecorded_transfers or rank.partial):
            yield WAITED(who, rank.probe.waiting_seconds)
        if rank.probe and (usage := rank.probe.usage):
            yield CPU(who, usage.cpu_seconds)
            yield MEMORY(who, usage.resident_bytes)
            yield PROCESS((*who, usage.state), 1)
    if job.source == Source.PROBE:
        probes = [rank.probe for rank in job.world.ranks.values() if rank.probe]
        for recorder in ("on", "off", "unavailable"):
            yield RECORDERS((*world, recorder), sum(probe.recorder == recorder for probe in probes))
        yield INVISIBLE(world, sum(probe.dump_visible is False for probe in probes))
        yield PROBE_CPU(world, sum(probe.cpu_seconds or 0.0 for probe in probes))
