"""The real exporter's /metrics on fixtures. `UPDATE_GOLDEN=1 make test` rewrites the golden file."""

import difflib
import gzip
import os
import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client.exposition import choose_encoder
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from fr_exporter.cli.demo.command import unpack_recording
from fr_exporter.collectors import positions
from fr_exporter.collectors.exposition import expose
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from scripts.metrics_page import PAGE, page
from tests.support.exporter import Scrape, serve
from tests.support.rig import ROOT, program, wait_for
from tests.support.story import Story, verdict_on, world_of

GOLDEN = Path(__file__).with_name("golden.prom")
OPENMETRICS = "application/openmetrics-text; version=1.0.0"
VARYING = re.compile(r"^fr_exporter_(build_info|cpu|resident|open_fds|collector_duration|feed_age).*\n", re.MULTILINE)


def nccl_hang():
    story = Story(4, timing=True, start=1_790_000_000, tp=[[0, 1], [2, 3]])
    for _ in range(3):
        for rank, entry in story.call(group="tp", finished=False).items():
            story[rank].finish(entry, story.now, duration=0.002 if rank == 1 else 0.02)
    story.call(group="tp", finished=[0, 1, 3])
    story.transfer(0, ("recv", 2), finished=False)
    return story


@pytest.fixture(scope="module")
def exporter(tmp_path_factory):
    home = tmp_path_factory.mktemp("golden")
    nccl_hang().write(home / "dumps/llama")
    (home / "dumps/llama/rank_7").write_bytes(b"no dump")
    (home / "dumps/demo").mkdir()
    unpack_recording(home / "dumps/demo")
    (home / "stats").mkdir()
    records = gzip.decompress((ROOT / "tests/stats/fixtures/records-v1.frstats.gz").read_bytes())
    (home / "stats/records.frstats").write_bytes(records)
    with serve(home, "--pod", "trainer-0", "--node", "node-0") as exporter:
        wait_for(lambda: len(exporter.scrape().select("fr_collective_compared_total")) == 2, "the timings")
        yield exporter


def steady(text):
    return re.sub(
        r" (\d+\.\d{7,})$", lambda number: f" {float(number[1]):.6f}", VARYING.sub("", text), flags=re.MULTILINE
    )


def test_the_output_is_the_golden_file(exporter):
    text = steady(exporter.scrape().text)
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(text)
    assert text == GOLDEN.read_text(), "".join(
        difflib.unified_diff(GOLDEN.read_text().splitlines(True), text.splitlines(True))
    )


def test_promtool_has_no_complaint(exporter):
    lint = subprocess.run(
        [program("promtool"), "check", "metrics"], input=exporter.get("/metrics"), capture_output=True
    )
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, b"")


def test_openmetrics_and_gzip_carry_the_same_series(exporter):
    packed = exporter.get("/metrics", **{"Accept": OPENMETRICS, "Accept-Encoding": "gzip"})
    families = text_string_to_metric_families(gzip.decompress(packed).decode())
    series = [(sample.name, sample.labels) for family in families for sample in family.samples]
    assert series == [(sample.name, sample.labels) for sample in exporter.scrape().samples]


def awkward_snapshot():
    dumps = nccl_hang().dumps()
    return Snapshot(
        jobs=(WorldStatus('a "b" \\n\n%s é', "{w}", "dumps", world_of(dumps), verdict_on(dumps)),), node="n"
    )


@pytest.mark.parametrize("accept", ["", OPENMETRICS])
def test_the_fast_lines_are_the_client_librarys(accept):
    encode, snapshot = choose_encoder(accept)[0], awkward_snapshot()
    fast, plain = (VARYING.sub("", expose(snapshot, encode, large).decode()) for large in (0, 10**9))
    assert fast == plain


@pytest.mark.logs_exceptions
def test_a_failing_collector_reports_itself_and_the_rest_are_served(monkeypatch):
    monkeypatch.setattr(positions, "collect_job", lambda job: 1 / 0)
    scrape = Scrape(expose(awkward_snapshot(), choose_encoder("")[0]).decode())
    assert [s.labels["collector"] for s in scrape.select("fr_exporter_collector_success") if not s.value] == [
        "positions"
    ]
    assert scrape.culprits() == {2: "frozen"}


def test_the_reference_page_is_the_codes():
    up_to_date = PAGE.read_text() == page()
    assert up_to_date, "run scripts/metrics_page.py"
