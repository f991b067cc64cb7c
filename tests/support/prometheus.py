"""Real Prometheus and Alertmanager, on loopback."""

import contextlib
import functools
import json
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
from tests.support.cluster import CHART, render
from tests.support.exporter import fetch
from tests.support.rig import ROOT, free_port, process, program, wait_for

RULES = ROOT / "deploy/prometheus/rules.yml"
ROUTE = ROOT / "deploy/examples/monitoring/alertmanager.yml"


def rule_groups():
    return yaml.safe_load(RULES.read_text())["groups"]


def target(address, **labels):
    """With the labels that the chart's scrape adds. An empty value leaves one out."""
    return {"targets": [address], "labels": {"app": "fr-exporter", "namespace": "ml"} | labels}


def dropped(series):
    """Whether the chart's podMonitor.dropPerGroupSeries drops this series, or this line of a sidecar's exposition."""
    return _dropped_names().fullmatch(re.split("[{ ]", series, maxsplit=1)[0]) is not None


@functools.cache
def _dropped_names():
    (monitor,) = render(CHART, "--show-only=templates/podmonitor.yaml", "--set=podMonitor.dropPerGroupSeries=true")
    (rule,) = monitor["spec"]["podMetricsEndpoints"][0]["metricRelabelings"]
    assert (rule["action"], rule["sourceLabels"]) == ("drop", ["__name__"])
    return re.compile(rule["regex"])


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

    def evaluated_since(self, moment):
        """Waits for an evaluation of every rule that began after `moment`, and fails if a rule did."""

        def began(group):
            return datetime.fromisoformat(group["lastEvaluation"][:19]).replace(tzinfo=timezone.utc).timestamp()

        # A rule reads the data as of its scheduled time, which can be an interval before it began.
        wait_for(lambda: all(began(group) > moment + group["interval"] for group in self.groups()), "an evaluation")
        assert [(r["name"], r["lastError"]) for g in self.groups() for r in g["rules"] if r.get("lastError")] == []
        assert self.query("prometheus_rule_evaluation_failures_total > 0") == []

    def settle(self, targets):
        """Waits until the rules have seen a scrape of every target."""
        wait_for(lambda: len(self.query("up{app='fr-exporter'} == 1")) == targets, "every target to be scraped")
        self.evaluated_since(time.time())


def _ready(address, child, log_file):
    assert child.poll() is None, log_file.read_text()
    with contextlib.suppress(OSError):
        return fetch(f"http://{address}/-/ready")


@contextlib.contextmanager
def prometheus(home, targets, *, interval=None, alertmanager=None):
    """Loads the shipped rules as they are and scrapes every 5 s, as the chart does, or does both every `interval`."""
    home.mkdir(parents=True, exist_ok=True)
    address, rules = f"127.0.0.1:{free_port()}", RULES
    if interval:
        rules = home / "rules.yml"
        rules.write_text(yaml.safe_dump({"groups": [group | {"interval": interval} for group in rule_groups()]}))
    configuration = {
        "global": {"scrape_interval": interval or "5s"},
        "rule_files": [str(rules)],
        "scrape_configs": [
            {"job_name": "fr-exporter", "honor_labels": True, "static_configs": targets},
            {"job_name": "prometheus", "static_configs": [{"targets": [address]}]},
        ],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}] if alertmanager else []},
    }
    (home / "prometheus.yml").write_text(yaml.safe_dump(configuration))
    command = [
        program("prometheus"),
        f"--config.file={home}/prometheus.yml",
        f"--storage.tsdb.path={home}/tsdb",
        f"--web.listen-address={address}",
    ]
    log_file = home / "prometheus.log"
    with log_file.open("w") as log, process(command, stderr=log) as child:
        wait_for(lambda: _ready(address, child, log_file), "Prometheus to be ready")
        yield Prometheus(address, child, log_file)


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
    """Targets for more pods than there is room to run exporters. `metrics(pod)` gives each one's exposition."""
    with _listen(lambda path, _: metrics(path[1:])) as address:
        yield [target(address, __metrics_path__=f"/{pod}", instance=f"{pod}:19870", pod=pod) for pod in pods]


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
        log_file = home / "alertmanager.log"
        with log_file.open("w") as log, process(command, stderr=log) as child:
            wait_for(lambda: _ready(running.address, child, log_file), "Alertmanager to be ready")
            yield running
