"""The job scripts in deploy/examples/slurm, as they are, under a real Slurm with two nodes."""

import json
import re
import shlex

import pytest

from fr_exporter.view import keys
from tests.support.cluster import EXAMPLES
from tests.support.gloo import TRAIN
from tests.support.rig import library, wait_for
from tests.support.slurm import NODES, slurm

pytestmark = pytest.mark.slow

RECIPES = EXAMPLES / "slurm"
PASSWORD = "correct-horse-battery-staple"
PAGE = f"http://me:{PASSWORD}@login:870/"
SMALL = ["--nodes=2", "--gpus-per-node=1", "--cpus-per-task=2", "--job-name=llama"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    library("torch")
    with slurm(tmp_path_factory.mktemp("slurm")) as running:
        running.environment["FR_EXPORTER_STALL_AFTER"] = "3"
        yield running


def submit(cluster, control, recipe, *flags, stuck):
    control.mkdir()
    return cluster.submit(*SMALL, *flags, RECIPES / recipe, TRAIN, "--home", control, "--fault=loader", "--rank", stuck)


def verdicts(cluster, page):
    worlds = json.loads(cluster.box.fetch(f"{page}api/v1/jobs") or '{"jobs": []}')["jobs"]
    return [(world["name"], one["rank"], one["now_in"]["function"]) for world in worlds for one in world["culprits"]]


def finish(cluster, job, control):
    (control / "finish").touch()
    (control / "release").touch()
    wait_for(lambda: cluster.state(job) == "COMPLETED", lambda: cluster.state(job) + cluster.output(job))


@pytest.mark.wide
def test_two_jobs_of_one_name_share_the_nodes_and_each_gets_its_own_verdict(cluster, tmp_path):
    jobs = {rank: submit(cluster, tmp_path / str(rank), "job.sbatch", stuck=rank) for rank in (0, 1)}
    for rank, job in jobs.items():
        page = wait_for(lambda job=job: re.search(r"page is (\S+)", cluster.output(job)), cluster.box.logs)[1]
        found = wait_for(lambda page=page: verdicts(cluster, page), cluster.box.logs)
        assert found == [("llama", rank, "hold_until_released")]
        assert all(node in cluster.box.fetch(page) for node in NODES)
        assert [cluster.box.fetch(re.sub(r"//.*@", "//", page) + path) for path in ("", "metrics")] == [None, None]
        folder = f"/dev/shm/fr-exporter-job-{job}"
        assert cluster.run(*cluster.on("gpu001"), "stat", "--format=%a", folder) == "700"
        assert cluster.run("squeue", "--noheader", f"--steps={job}.0", "--format=%N") == "gpu[001-002]"
        assert "CPUs=4 " in cluster.run("scontrol", "show", "step", f"{job}.0")
        wait_for(lambda job=job: "desync" in cluster.output(job), cluster.box.logs)
    assert [cluster.state(job) for job in jobs.values()] == ["RUNNING"] * 2
    for rank, job in jobs.items():
        finish(cluster, job, tmp_path / str(rank))


def test_a_task_for_each_gpu_is_seen_by_the_nodes_exporters_and_the_clusters_hub(cluster, tmp_path):
    unit = dict(re.findall(r"(Exec\w+)=(.*)", (RECIPES / "fr-exporter.service").read_text()))
    environment = cluster.environment | {"FR_EXPORTER_WEB_PUBLIC_KEY": keys.public_key(PASSWORD)}
    for node in NODES:
        prepare, start = (line.replace("%l", node).replace(" :", f" {node}:") for line in unit.values())
        cluster.run(*cluster.on(node), *shlex.split(prepare))
        cluster.box.start(f"exporter-{node}", *cluster.on(node), *shlex.split(start), env=environment)
    hub = re.search(r"fr-exporter serve .*", (RECIPES / "prometheus.yml").read_text())[0].replace(" :", " login:")
    cluster.box.start("hub", *shlex.split(hub), env=environment | {"FR_EXPORTER_WEB_PASSWORD": PASSWORD})

    job = submit(cluster, tmp_path / "job", "task-per-gpu.sbatch", "--ntasks-per-node=1", stuck=1)
    found = wait_for(lambda: verdicts(cluster, PAGE), cluster.box.logs)
    assert found == [("root:llama", 1, "hold_until_released")]
    assert re.search(r'fr_rank_finding_info\{.*node="gpu002".*rank="1"', cluster.box.fetch(f"{PAGE}metrics"))
    assert [cluster.box.fetch(f"http://{host}:870/metrics") for host in ("login", *NODES)] == [None] * 3
    finish(cluster, job, tmp_path / "job")
