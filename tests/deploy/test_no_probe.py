"""A sidecar says that its pod has no probe, until any Python starts with one."""

import re
import sys

from tests.support.cluster import checked
from tests.support.exporter import COMMAND, serve
from tests.support.rig import ROOT, clean_environment, wait_for


def test_the_page_and_the_metrics_say_so_until_a_python_starts_with_the_probe(tmp_path):
    (marker,) = re.findall(r"touch /fr-exporter/shm/(\S+)", (ROOT / "deploy/image/fr-exporter-pod").read_text())
    (tmp_path / "stats").mkdir()
    (tmp_path / marker).touch()
    checked([*COMMAND, "install-probe", tmp_path / "probe"])
    environment = clean_environment(FR_EXPORTER_STATS_DIR=tmp_path / "stats")
    with (
        serve(tmp_path, "--training-job=llama") as exporter,
        serve(tmp_path / "hub", "--sidecars", exporter.address) as hub,
    ):
        checked([sys.executable, "-c", "pass"], env=environment)
        assert exporter.scrape().value("fr_exporter_readable_inputs", kind="probe") == 0
        assert b"fr-exporter/attach-to" in exporter.get("/")
        wait_for(lambda: f"No Python in {exporter.address} has".encode() in hub.get("/"), "the pod on the hub's page")

        checked([sys.executable, "-c", "pass"], env=environment | {"PYTHONPATH": str(tmp_path / "probe")})
        wait_for(lambda: not exporter.scrape().select("fr_exporter_readable_inputs", kind="probe"), "the probe")
        assert b"fr-exporter/attach-to" not in exporter.get("/")
        wait_for(lambda: b"fr-exporter/attach-to" not in hub.get("/"), "the hub to forget it")
