"""Real jobs, real exporters and a real browser."""

import contextlib
import json
import shutil
import signal
import zlib
from pathlib import Path
from subprocess import PIPE, STDOUT
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from fr_exporter.incidents.store import Store
from fr_exporter.model.incident import IncidentAction
from tests.incidents.test_store import listed
from tests.incidents.webhook import SECRET, webhook
from tests.support.exporter import COMMAND, Scrape, fetch, serve
from tests.support.gloo import GLOO, torchrun, training
from tests.support.live import STALL
from tests.support.rig import clean_environment, free_port, library, process, wait_for
from tests.web.conftest import browser, visit  # noqa: F401

pytestmark = pytest.mark.slow

JOB = Path(__file__).with_name("checkpointed_job.py")
NAME = "<b>llama</b> & co"


def incidents(exporter):
    return json.loads(exporter.get("/api/v1/incidents"))["incidents"]


@contextlib.contextmanager
def served(home, command, *flags):
    """`run --serve`. Yields the job, and a function that scrapes its exporter if it can."""
    address = f"127.0.0.1:{free_port()}"
    flags = ["--serve", *STALL, "--linger=2", f"--web.listen-address={address}", f"--stats-dir={home}/stats", *flags]

    def scrape():
        with contextlib.suppress(OSError):
            return Scrape(fetch(f"http://{address}/metrics").decode())
        return Scrape("")

    command = [*COMMAND, "run", *flags, f"--dump-dir={home}/dumps", "--", *command]
    with process(command, env=clean_environment(**GLOO), stdout=PIPE, stderr=STDOUT, text=True) as job:
        yield job, scrape


@pytest.mark.wide
def test_a_hang_is_one_incident_across_a_killed_exporter_and_its_page_outlives_the_job(tmp_path, visit):  # noqa: F811
    state, ran = tmp_path / "state", tmp_path / "ran"
    with webhook() as hook:
        flags = [*STALL, "--node=gpu-017", f"--state-dir={state}", f"--on-hang=tee -a {ran}", "--page-after=3"]
        flags += [f"--training-job={NAME}", f"--notify={hook.url}"]
        with training(tmp_path, fault="loader") as job:
            with serve(tmp_path, *flags) as first:
                wait_for(lambda: hook.received and ran.exists() and ran.read_text(), lambda: str(first.log()))
                assert first.scrape().value("fr_rank_page_due", rank=2, kind="hang") == 1
                wait_for(lambda: IncidentAction.NOTIFY in Store(state).incidents()[0][0].done, "the store")
                first.process.kill()

            with serve(tmp_path, *flags) as second:
                opened = hook.received[0]["id"]
                wait_for(lambda: second.scrape().value("fr_world_incident_info", incident=opened), "the same incident")
                with served(tmp_path, ["sleep", "600"], "--end-hang", "--act-after=0") as (bystander, scrape):
                    wait_for(lambda: scrape().value("fr_incident_gpu_seconds_lost_total", cause="absent"), "the hang")
                    lost = scrape().value("fr_incident_gpu_seconds_lost_total", cause="absent")
                    wait_for(
                        lambda: scrape().value("fr_incident_gpu_seconds_lost_total", cause="absent") > lost + 4, ""
                    )
                    assert bystander.poll() is None, "another job's hang has ended this one"
                job.release()
                wait_for(lambda: len(hook.received) == 2, lambda: str(incidents(second)))
                (incident,) = incidents(second)
                shown = second.get("/metrics") + second.get("/") + second.get("/incidents")
                assert SECRET not in shown.decode() + first.log_file.read_text() + second.log_file.read_text()
            assert job.finish() == 0

    assert [(message["id"], message["outcome"]) for message in hook.received] == [(opened, None), (opened, "resumed")]
    assert [json.loads(line)["id"] for line in ran.read_text().splitlines()] == [opened]
    assert [(c["rank"], c["node"], c["function"]) for c in incident["culprits"]] == [
        (2, "gpu-017", "hold_until_released")
    ]
    assert json.loads(listed(state, "--json").stdout) == {"incidents": [incident]}
    assert "rank 2 (absent)   gpu-017   hold_until_released (train.py:" in listed(state).stdout

    shutil.rmtree(tmp_path / "stats")
    shutil.rmtree(tmp_path / "dumps")
    with serve(tmp_path, f"--state-dir={state}") as later:
        alerts_link = urlencode({"training_job": NAME, "world": incident["world"], "namespace": "any"})
        page = visit(f"http://{later.address}/incident?{alerts_link}")
        expect(page.locator("#record h1")).to_contain_text("The job resumed after")
        expect(page.locator("#record .about b")).to_have_text(NAME)
        expect(page.locator(".story")).to_contain_text("never called all_reduce")
        page = visit(f"http://{later.address}/incidents")
        expect(page.locator("#by-node tbody tr")).to_contain_text("gpu-017")
        expect(page.locator("#by-job tbody tr")).to_contain_text(NAME)


def test_end_hang_spares_a_slow_checkpoint_ends_a_hang_and_the_job_resumes_from_the_checkpoint(tmp_path):
    library("torch")
    flags = ["--end-hang", "--page-after=3", f"--state-dir={tmp_path}/state", "--training-job=llama"]
    with served(tmp_path, [*torchrun(2), JOB, tmp_path], *flags) as (job, scrape):
        wait_for(lambda: (scrape().value("fr_collective_lag_seconds", rank=0) or 0) > 4.5, "a slow checkpoint")
        assert scrape().value("fr_rank_page_due", rank=0, kind="checkpoint") == 0
        (tmp_path / "release").touch()
        log = job.stdout.read().splitlines()  # to its end, which takes every rank and the exporter to have gone
        assert job.wait() == -signal.SIGKILL
    assert log[-1].startswith("fr-exporter: llama "), log
    assert "desync: rank 1 " in log[-1]
    assert "fetch_batch (checkpointed_job.py:" in log[-1]

    with served(tmp_path, [*torchrun(2), JOB, tmp_path], *flags) as (job, scrape):
        log = job.stdout.read()
        assert job.wait() == 1
    assert "starting at step 10" in log
    assert any(line.startswith("fr-exporter: llama") and "ValueError: a bad batch" in line for line in log.splitlines())

    records = json.loads(listed(tmp_path / "state", "--json").stdout)["incidents"]
    assert [(r["kind"], r["outcome"], bool(r["paged"]), r["actions"]) for r in records] == [
        ("exception", "ended", False, []),
        ("hang", "restarted", True, ["end_hang"]),
        ("checkpoint", "resumed", False, []),
    ]
    assert "fetch_batch" in zlib.decompress(Store(tmp_path / "state").evidence(records[1]["id"])).decode()
