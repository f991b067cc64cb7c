"""Real Prometheus, VictoriaMetrics with vmalert, and Alertmanager, on loopback."""

import contextlib
import functools
import json
import os
import re
import threading
import time
import urllib.error
import urllib.parse
from dataclasses import dataclass
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from subprocess import Popen

import yaml
from prometheus_client import generate_latest

from fr_exporter.collectors.exposition import expose
from tests.support.cluster import CHART, checked, render
from tests.support.exporter import fetch
from tests.support.rig import ROOT, free_port, missing, process, program, wait_for

RULES = ROOT / "deploy/prometheus/rules.yml"
ROUTE = ROOT / "deploy/examples/monitoring/alertmanager.yml"


def rule_groups():
    return yaml.safe_load(RULES.read_text())["groups"]


def target(address, **labels):
    """With the labels that the chart's scrape adds. An empty value leaves one out."""
    return {"targets": [address], "labels": {"app": "fr-exporter", "namespace": "ml"} | labels}


def dropped(series):
    """Whether the chart drops this series of a sidecar's by default. It may be a line of an exposition."""
    labels = {"__name__": re.split("[{ ]", series, maxsplit=1)[0]} | dict(re.findall(r'\b(role)="(\w+)"', series))
    return any(
        re.fullmatch(rule["regex"], ";".join(labels.get(name, "") for name in rule["sourceLabels"]))
        for rule in drop_rules()
    )


@functools.cache
def drop_rules():
    (monitor,) = render(CHART, "--show-only=templates/podmonitor.yaml")
    return monitor["spec"]["podMetricsEndpoints"][0]["metricRelabelings"]


def exposition(snapshot):
    return expose(snapshot, generate_latest)


@dataclass
class Prometheus:
    address: str
    process: Popen
    log_file: Path

    def api(self, path, **parameters):
        try:
            return json.loads(fetch(f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"))[
                "data"
            ]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from None

    def query(self, expression, **parameters):
        """Each series as its labels and its value."""
        return [
            (s["metric"], float(s["value"][1])) for s in self.api("query", query=expression, **parameters)["result"]
        ]

    def groups(self):
        return self.api("rules")["groups"]

    def errors(self):
        return [(r["name"], r["lastError"]) for g in self.groups() for r in g["rules"] if r.get("lastError")]

    def evaluated_since(self, moment):
        """Waits for an evaluation of every rule that began after `moment`, and fails if a rule did."""

        def began(group):
            return datetime.fromisoformat(group["lastEvaluation"][:19]).replace(tzinfo=timezone.utc).timestamp()

        # A rule reads the data as of its scheduled time, which can be an interval before it began.
        wait_for(lambda: all(began(group) > moment + group["interval"] for group in self.groups()), "an evaluation")
        assert self.errors() == []
        assert self.query("prometheus_rule_evaluation_failures_total > 0") == []

    def settle(self, targets):
        """Waits until the recording rules have seen a scrape of every target, and the alerts their results."""
        wait_for(lambda: len(self.query("up{app='fr-exporter'} == 1")) == targets, "every target to be scraped")
        self.evaluated_since(time.time())
        self.evaluated_since(time.time())


@contextlib.contextmanager
def _server(command, address, log_file, path="/-/ready"):
    def ready():
        assert child.poll() is None, log_file.read_text()
        with contextlib.suppress(OSError):
            return fetch(f"http://{address}{path}")

    with log_file.open("w") as log, process(command, stderr=log) as child:
        wait_for(ready, f"{command[0]} to be ready")
        yield child


def _rules_file(home, interval):
    home.mkdir(parents=True, exist_ok=True)
    if not interval:
        return RULES
    groups = [group | {"interval": interval} for group in rule_groups()]
    (home / "rules.yml").write_text(yaml.safe_dump({"groups": groups}))
    return home / "rules.yml"


def _scrape_jobs(targets, small):
    """With `small`, the sidecars' series are dropped as the chart does by default. A hub's target has a `hub` label."""
    drops = [{"action": r["action"], "source_labels": r["sourceLabels"], "regex": r["regex"]} for r in drop_rules()]
    hubs, sidecars = ([one for one in targets if ("hub" in one["labels"]) == hub] for hub in (True, False))
    return [
        {"job_name": "hubs", "honor_labels": True, "static_configs": hubs},
        {
            "job_name": "sidecars",
            "honor_labels": True,
            "static_configs": sidecars,
            "metric_relabel_configs": drops if small else [],
        },
    ]


def oldest_prometheus():
    """Debian 12's own, which is the oldest release that the rules are held to."""
    path = "/usr/bin/prometheus"
    if not Path(path).exists() or "version 2.42" not in checked([path, "--version"]):
        missing("Prometheus 2.42 is not installed")
    return path


@contextlib.contextmanager
def prometheus(home, targets, *, interval=None, alertmanager=None, small=False, binary=None):
    """Loads the shipped rules as they are and scrapes every 5 s, as the chart does, or does both every `interval`."""
    address = f"127.0.0.1:{free_port()}"
    configuration = {
        "global": {"scrape_interval": interval or "5s"},
        "rule_files": [str(_rules_file(home, interval))],
        "scrape_configs": [
            *_scrape_jobs(targets, small),
            {"job_name": "prometheus", "static_configs": [{"targets": [address]}]},
        ],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}] if alertmanager else []},
    }
    (home / "prometheus.yml").write_text(yaml.safe_dump(configuration))
    command = [
        binary or program("prometheus"),
        f"--config.file={home}/prometheus.yml",
        f"--storage.tsdb.path={home}/tsdb",
        f"--web.listen-address={address}",
    ]
    with _server(command, address, home / "prometheus.log") as child:
        yield Prometheus(address, child, home / "prometheus.log")


@contextlib.contextmanager
def vmalert(home, targets, *, alertmanager, interval=None, small=False):
    """VictoriaMetrics scrapes, and vmalert evaluates the rules. Each would otherwise look 30 s into the past.

    What it yields answers for vmalert's rules and alerts, and not for queries."""
    store, address = (f"127.0.0.1:{free_port()}" for _ in range(2))
    rules = _rules_file(home, interval)
    configuration = {"global": {"scrape_interval": interval or "5s"}, "scrape_configs": _scrape_jobs(targets, small)}
    (home / "scrape.yml").write_text(yaml.safe_dump(configuration))
    storing = [
        program("victoria-metrics"),
        f"-httpListenAddr={store}",
        f"-storageDataPath={home}/data",
        f"-promscrape.config={home}/scrape.yml",
        "-search.latencyOffset=3s",
    ]
    evaluating = [
        program("vmalert"),
        f"-httpListenAddr={address}",
        f"-rule={rules}",
        f"-datasource.url=http://{store}",
        f"-remoteWrite.url=http://{store}",
        f"-notifier.url=http://{alertmanager}",
        "-rule.evalDelay=3s",
    ]
    with (
        _server(storing, store, home / "victoria-metrics.log", "/health"),
        _server(evaluating, address, home / "vmalert.log", "/health") as child,
    ):
        yield Prometheus(address, child, home / "vmalert.log")


@contextlib.contextmanager
def _listen(respond):
    """`respond(path, body)` gives the bytes of the reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = respond(self.path, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(reply)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def many_exporters(pods, metrics):
    """Targets for more pods than there is room to run exporters. `metrics(pod)` gives each one's exposition.

    The pod named `hub` is a hub."""
    with _listen(lambda path, _: metrics(path[1:])) as address:
        labels = {pod: {"pod": pod} | ({"hub": "main"} if pod == "hub" else {}) for pod in pods}
        yield [target(address, __metrics_path__=f"/{pod}", instance=f"{pod}:19870", **labels[pod]) for pod in pods]


@dataclass
class Alertmanager:
    address: str
    delivered: list  # each alert of each webhook call, with the receiver and the time of its arrival

    def received(self, status, receiver):
        return [alert for alert in self.delivered if (alert["status"], alert["receiver"]) == (status, receiver)]


@contextlib.contextmanager
def alertmanager(home):
    """With the documented route, and a webhook behind each receiver. Other alerts are delivered at once."""
    home.mkdir(parents=True, exist_ok=True)
    if not os.path.isdir("/usr/share/prometheus/alertmanager"):
        missing("Debian's package prometheus-alertmanager is not installed, and Alertmanager needs its templates")
    running = Alertmanager(f"127.0.0.1:{free_port()}", [])

    def receive(_, body):
        call = json.loads(body)
        running.delivered += [alert | {"receiver": call["receiver"], "at": time.time()} for alert in call["alerts"]]
        return b""

    with _listen(receive) as webhook:
        configuration = yaml.safe_load(ROUTE.read_text())
        configuration["route"] |= {"group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
        configuration["route"]["routes"][0]["group_interval"] = "1s"  # only brings the resolution forward
        for receiver in configuration["receivers"]:
            receiver["webhook_configs"] = [{"url": f"http://{webhook}/"}]
        (home / "alertmanager.yml").write_text(yaml.safe_dump(configuration))
        command = [
            program("prometheus-alertmanager"),
            f"--config.file={home}/alertmanager.yml",
            f"--storage.path={home}/alertmanager",
            f"--web.listen-address={running.address}",
            "--cluster.listen-address=",
        ]
        with _server(command, running.address, home / "alertmanager.log"):
            yield running
