"""The real exporter, as a process."""

import contextlib
import json
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

from prometheus_client.parser import text_string_to_metric_families

from tests.support.rig import clean_environment, free_port, process, wait_for

COMMAND = [sys.executable, "-m", "fr_exporter"]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, **headers):
    with _DIRECT.open(urllib.request.Request(url, headers=headers), timeout=30) as response:
        return response.read()


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def select(self, name, **labels):
        wanted = {key: str(value) for key, value in labels.items()}.items()
        return [s for s in self.samples if s.name == name and wanted <= s.labels.items()]

    def value(self, name, **labels):
        """The value of the one matching series, or None where there is none."""
        found = self.select(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def culprits(self):
        return {int(s.labels["rank"]): s.labels["cause"] for s in self.select("fr_rank_culprit")}


@dataclass
class Exporter:
    address: str
    process: Popen
    log_file: Path

    def get(self, path, **headers):
        return fetch(f"http://{self.address}{path}", **headers)

    def scrape(self):
        return Scrape(self.get("/metrics").decode())

    def report(self):
        return json.loads(self.get("/api/v1/jobs"))

    def log(self):
        return [json.loads(line) for line in self.log_file.read_text().splitlines() if line.startswith("{")]

    def ready(self):
        assert self.process.poll() is None, self.log_file.read_text()
        try:
            return self.get("/readyz")
        except OSError:
            return False


@contextlib.contextmanager
def serve(home, *flags, **variables):
    """Serves on a free loopback port. Unless flags say otherwise, it watches `home`/dumps and `home`/stats."""
    address = f"127.0.0.1:{free_port()}"
    home.mkdir(parents=True, exist_ok=True)
    log_file = home / f"exporter-{address.split(':')[1]}.log"
    folders = {"FR_EXPORTER_DUMP_DIR": home / "dumps", "FR_EXPORTER_STATS_DIR": home / "stats"}
    command = [*COMMAND, "serve", "--web.listen-address", address, "--log.format", "json", *flags]
    with log_file.open("w") as log, process(command, env=clean_environment(**folders | variables), stderr=log) as child:
        exporter = Exporter(address, child, log_file)
        wait_for(exporter.ready, "the exporter to be ready")
        yield exporter
        faults = [line for line in exporter.log() if line.get("error", "").startswith("Traceback")]
        assert not faults, "the exporter logged an exception"
