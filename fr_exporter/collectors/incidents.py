"""Incidents, what they have cost, and what was done about them."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import JOB, WORLD, Metric, Sample, relayed
from fr_exporter.model.snapshot import Snapshot
from fr_exporter.model.text import clean

CURRENT = Metric("fr_world_incident_info", "gauge", (*WORLD, "incident"), "1 for the incident that the verdict shows.")
COUNT = Metric(
    "fr_incidents_total", "counter", (*JOB, "cause"), "Incidents, by their first culprit's cause, or `unknown`."
)
LOST = Metric(
    "fr_incident_gpu_seconds_lost_total", "counter", (*JOB, "cause"), "Their length times the size of their world."
)
NODE = Metric(
    "fr_node_incident_jobs",
    "gauge",
    ("node",),
    "Jobs that this node has stopped, in the incidents that are kept and that no line of code explains better.",
)
LINE = Metric("fr_line_incident_jobs", "gauge", ("where",), "The same for a source line. Each has at most 100 series.")
STORED = Metric(
    "fr_exporter_incident_store_up", "gauge", (), "With --state-dir, whether the last write there succeeded."
)
ACTIONS = Metric(
    "fr_exporter_actions_total",
    "counter",
    ("action", "result"),
    "Attempts at `notify`, `on_hang` and `end_hang`, as `ok` or `failed`.",
)

_OFFENDERS = 100


def collect(snapshot: Snapshot) -> Iterator[Sample]:
    history = snapshot.history
    for job in snapshot.jobs:
        if job.key in history.current:
            own = [CURRENT((job.name, job.label, history.current[job.key]), 1)]
            yield from relayed(own, job.namespace) if job.relayed else own
    for account, loss in history.losses.items():
        labels = (account.job, account.cause)
        own = [COUNT(labels, loss.incidents), LOST(labels, loss.gpu_seconds)]
        yield from relayed(own, account.namespace) if account.relayed else own
    yield from (NODE((node.name,), node.jobs) for node in history.nodes[:_OFFENDERS])
    yield from (LINE((clean(line.name, 200),), line.jobs) for line in history.lines[:_OFFENDERS])
    if history.stored is not None:
        yield STORED((), history.stored)
    for (action, succeeded), count in history.actions.items():
        yield ACTIONS((action, "ok" if succeeded else "failed"), count)
