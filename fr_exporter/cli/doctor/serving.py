"""Checks the web configuration and the workers that `serve` would be given."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from fr_exporter.cli.doctor.finding import Finding, Level
from fr_exporter.feeds.control.worker import recorders
from fr_exporter.feeds.settings import Worker
from fr_exporter.recorder.refusal import Refused
from fr_exporter.report.rank_ranges import named
from fr_exporter.web.config import ConfigError, read_config


def control_planes(workers: Sequence[Worker]) -> Iterator[Finding]:
    """Checks each worker by listing its handlers, which costs a trainer nothing."""
    alike: dict[str, list[Worker]] = defaultdict(list)
    with ThreadPoolExecutor(64) as threads:
        for worker, problem in zip(workers, threads.map(_problem, workers), strict=True):
            alike[problem].append(worker)
    for problem, own in alike.items():
        who = f"the control plane of {named([worker.rank for worker in own])}"
        if problem:
            fix = "check --worker, and that the job serves there (TORCH_WORKER_SERVER_SOCKET, with worker_main)"
            yield Finding(Level.FAIL, f"{who} ({own[0].address}{', ...' * (len(own) > 1)}): {problem}", fix)
        else:
            yield Finding(Level.OK, f"{who} answers")


def _problem(worker: Worker) -> str:
    try:
        recorders(worker.address)
    except Refused as refusal:
        return refusal.detail
    return ""


def web_config(path: str | None) -> Iterator[Finding]:
    if not path:
        return
    try:
        access = read_config(path)
    except ConfigError as error:
        yield Finding(Level.FAIL, f"{path}: {error}", "correct the file; serve will not start with it")
        return
    if access.users and not access.tls:
        yield Finding(Level.WARN, f"{path}: passwords will cross the network in the clear", "add tls_server_config")
    else:
        yield Finding(
            Level.OK, f"{path}: TLS is {'on' if access.tls else 'off'}, passwords {'on' if access.users else 'off'}"
        )
