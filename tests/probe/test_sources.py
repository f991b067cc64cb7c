"""Real Ray and real TorchRec, from the examples to /metrics."""

import ipaddress
import json
import os
import subprocess
import sys

import numpy as np
import psutil
import pytest

from tests.support.exporter import COMMAND, serve
from tests.support.records import run_script
from tests.support.rig import ROOT, clean_environment, free_port, library, process, program, wait_for

STATS = ("mean", "min", "max", "median")


def under_run(home, *command):
    return [*COMMAND, "run", "--stats-dir", home / "stats", "--dump-dir", home / "dumps", "--", *command]


def scrape_when(exporter, name, value, **labels):
    def matching():
        scrape = exporter.scrape()
        return scrape if scrape.value(name, **labels) == value else None

    return wait_for(matching, lambda: f"{name} to be {value} in\n{exporter.scrape().text}")


def by_label(scrape, name, label):
    return {sample.labels[label]: sample.value for sample in scrape.select(name)}


def listening_hosts(pid):
    hosts = set()
    for child in psutil.Process(pid).children(recursive=True):
        try:
            hosts |= {found.laddr.ip for found in child.net_connections("tcp") if found.status == psutil.CONN_LISTEN}
        except psutil.NoSuchProcess:
            continue
    return {ipaddress.ip_address(host.removeprefix("::ffff:")) for host in hosts}


@pytest.mark.wide
@pytest.mark.slow
def test_a_ray_cluster_with_a_slow_actor(tmp_path):
    library("ray")
    library("torch")
    path = os.pathsep.join([str(ROOT / "examples"), str(ROOT / "tests/probe/stand_ins")])
    environment = clean_environment(PYTHONPATH=path, FR_EXPORTER_OPEN_INSTRUCT=1, OMP_NUM_THREADS=1)
    command = under_run(tmp_path, sys.executable, ROOT / "tests/probe/ray_driver.py", tmp_path / "gate")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with serve(tmp_path) as exporter, process(command, env=environment, **pipes) as driver:
        answers = (json.loads(line) for line in driver.stdout if line.startswith(("{", "true", "false")))
        figures = [next(answers), next(answers)]
        assert {host.is_loopback for host in listening_hosts(driver.pid)} == {True}

        scrape_when(exporter, "fr_weight_sync_duration_seconds_count", 2)
        scrape = scrape_when(exporter, "fr_weight_sync_awaited_actors", 1)
        assert list(by_label(scrape, "fr_weight_sync_awaited_actor_seconds", "actor")) == ["engine-2"]
        assert (scrape.value("fr_weight_sync_in_progress"), scrape.value("fr_weight_sync_failures_total")) == (1, 0)

        (tmp_path / "gate").touch()
        figures.append(next(answers))
        scrape = scrape_when(exporter, "fr_weight_sync_duration_seconds_count", 3)
        actors = by_label(scrape, "fr_weight_sync_actor_last_seconds", "actor")
        expected = {stat: getattr(np, stat)([actors[f"engine-{n}"] for n in range(4)]) for stat in STATS}
        assert by_label(scrape, "fr_weight_sync_last_seconds", "stat") == expected
        assert {stat: figures[-1][f"time/weight_sync_{stat}"] for stat in STATS} == expected
        assert by_label(scrape, "fr_weight_sync_slowest_actor_seconds", "actor") == {"engine-2": expected["max"]}
        assert scrape.value("fr_weight_sync_actor_duration_seconds_count") == 12

        print(file=driver.stdin, flush=True)
        assert next(answers) is True
        assert driver.wait() == 0
        scrape = scrape_when(exporter, "fr_weight_sync_duration_seconds_count", 5)
        assert by_label(scrape, "fr_weight_sync_last_seconds", "stat") == {
            "mean": 3.75,
            "min": 1,
            "max": 8,
            "median": 3,
        }
        assert (scrape.value("fr_weight_sync_failures_total"), scrape.select("fr_probe_drops_total")) == (1, [])


@pytest.mark.slow
def test_an_unmodified_torchrec_script(tmp_path):
    library("torchrec")
    command = under_run(tmp_path, sys.executable, ROOT / "examples/torchrec_planner.py")
    said = subprocess.check_output(command, env=clean_environment(), text=True)
    outcomes = [line.split(": ")[-1] for line in said.splitlines()[-4:]]
    assert outcomes == ["planned", "PlannerError", "PlannerError", "RuntimeError"]
    with serve(tmp_path) as exporter:
        scrape = scrape_when(exporter, "fr_planner_runs_total", 4, planner="EmbeddingShardingPlanner", technique="none")
    reasons = {"insufficient_storage": 1, "strict_constraints": 1, "RuntimeError": 1}
    assert by_label(scrape, "fr_planner_failures_total", "reason") == reasons
    assert scrape.value("fr_planner_duration_seconds_count") == 4


def gloo_job(home, ranks, *script):
    library("torch")
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command = under_run(home, *torchrun, "--master-addr=127.0.0.1", f"--master-port={free_port()}", *script)
    return process(command, env=clean_environment(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS=1))


@pytest.mark.slow
def test_a_rank_that_waits_in_a_sync_is_not_blamed_and_the_actor_is_named(tmp_path):
    with serve(tmp_path, "--stall-after", "1") as exporter, gloo_job(tmp_path, 2, ROOT / "tests/probe/stuck_sync.py"):
        scrape_when(exporter, "fr_weight_sync_awaited_actors", 1)
        wait_for(lambda: [job["state"] for job in exporter.report()["jobs"]] == ["stalled"], exporter.report)
        scrape = exporter.scrape()
    assert scrape.culprits() == {}
    assert list(by_label(scrape, "fr_weight_sync_awaited_actor_seconds", "actor")) == ["engine-1"]


@pytest.mark.wide
@pytest.mark.slow
def test_gloo_ranks_export_no_event_cache(tmp_path):
    with serve(tmp_path) as exporter, gloo_job(tmp_path, 1, ROOT / "examples/event_cache.py", "--leak"):
        wait_for(lambda: (exporter.scrape().value("fr_collective_completed_sequence") or 0) > 100, "five steps")
        scrape = exporter.scrape()
    assert not [sample for sample in scrape.samples if sample.name.startswith("fr_event_cache")]


def test_a_killed_exporter_loses_and_doubles_nothing(tmp_path):
    code = """
        from fr_exporter import probe
        probe.record_weight_sync(2.4, [1.9, 2.3, 2.0])
        probe.record_event_cache(hits=98, misses=2)
        probe.record_plan("EmbeddingShardingPlanner", seconds=1.2, failure="partition")
        probe.record_plan("EmbeddingShardingPlanner", seconds=-1)
    """
    names = ("fr_weight_sync_duration_seconds_count", "fr_planner_failures_total", "fr_probe_drops_total")
    for restart in range(3):
        run_script(code, tmp_path / "stats")  # while no exporter runs
        with serve(tmp_path) as exporter:
            run_script(code, tmp_path / "stats")
            scrape = scrape_when(exporter, "fr_probe_drops_total", 2 * (restart + 1))
            exporter.process.kill()
        assert [scrape.value(name) for name in names] == [2 * (restart + 1)] * 3
        assert scrape.value("fr_event_cache_hit_ratio", source="reported") == 0.98
    subprocess.run([program("promtool"), "check", "metrics"], input=scrape.text, text=True, check=True)
