"""The image, built from the Dockerfile and run locked down: alone, and as the containers of a pod."""

import contextlib
import importlib.util
import json
import shutil
import socket
import sys
from pathlib import Path

import pytest

from fr_exporter.stats.marker import marker_path
from tests.support.cluster import CHART, EXAMPLES, render
from tests.support.containers import BASE
from tests.support.exporter import Scrape, fetch
from tests.support.interpreters import tool
from tests.support.prometheus import RULES
from tests.support.rig import ROOT, free_port, library, missing, shared, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

# One rank never calls the second all-reduce.
HANG = """
import threading, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1))
if dist.get_rank() == 1:
    threading.Event().wait()
dist.all_reduce(torch.ones(1))
"""
STUCK_WORKER = """
import os, threading, torch, torch.distributed as dist

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 100
    def __getitem__(self, index):
        if index == 5 and os.environ["RANK"] == "1":
            threading.Event().wait()
        return torch.ones(1)

if __name__ == "__main__":
    dist.init_process_group("gloo")
    for batch in torch.utils.data.DataLoader(Samples(), num_workers=2, multiprocessing_context="START"):
        dist.all_reduce(batch)
"""


@pytest.fixture(scope="module")
def trainer_image(containers, tmp_path_factory):
    """Debian's Python, conda's, and a venv on each, in an image that relies on its own PYTHONPATH."""
    context = tmp_path_factory.mktemp("trainer")
    unneeded = shutil.ignore_patterns("include", "share", "site-packages", "*.a", "libicu*")
    shutil.copytree(tool("python-conda"), context / "conda", symlinks=True, ignore=unneeded)
    (context / "Dockerfile").write_text(
        f"FROM {BASE}\n"
        "COPY conda /opt/conda\n"
        "RUN python3 -m venv --without-pip /opt/venv && /opt/conda/bin/python -m venv --without-pip /opt/conda-venv\n"
        "RUN mkdir /code && touch /code/their_model.py\n"
        "ENV PYTHONPATH=/code:/libraries\n"
        "USER 1000\n"
    )
    return containers.build(context, "localhost/trainer")


class Pod:
    """Does the kubelet's part for the pod that the chart's templates describe."""

    def __init__(self, home, image):
        self.address = f"127.0.0.1:{free_port()}"
        self._home, self._image = home, image
        self.marker = Path(marker_path(home / "fr-exporter-stats/stats"))
        chart = shutil.copytree(EXAMPLES / "parent-chart", home / "chart")
        shutil.copytree(CHART, chart / "charts/fr-exporter")
        values = {
            "sidecar": {"linger": 1},
            "stallAfter": 2,
            "env": {"FR_EXPORTER_WEB_LISTEN_ADDRESS": self.address},
        }
        (chart / "values.yaml").write_text(json.dumps({"fr-exporter": values}))
        self._spec = render(chart, "--show-only=templates/job.yaml")[0]["spec"]["template"]["spec"]
        for volume in self._spec["volumes"]:
            (home / volume["name"]).mkdir()
            (home / volume["name"]).chmod(0o1777 if volume["emptyDir"].get("medium") else 0o777)

    def flags(self, name):
        (container,) = [c for c in self._spec["initContainers"] + self._spec["containers"] if c["name"] == name]
        fields = {"metadata.name": "llama-0", "spec.nodeName": "node-7"}
        flags = []
        for entry in container.get("env", []):
            value = entry.get("value") or fields.get(entry["valueFrom"]["fieldRef"]["fieldPath"], "llama")
            flags.append(f"--env={entry['name']}={value}")
        for mount in container["volumeMounts"]:
            flags.append(
                f"--volume={self._home / mount['name']}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"
            )
        if name == "trainer":
            return flags
        return [*flags, f"--entrypoint={json.dumps(container['command'])}", self._image]


@pytest.fixture
def pod(containers, image, tmp_path):
    prepared = Pod(tmp_path, image)
    containers.run(*prepared.flags("fr-exporter-probe"))
    return prepared


def scrape(address):
    with contextlib.suppress(OSError):
        return Scrape(fetch(f"http://{address}/metrics").decode())
    return Scrape("")


def test_the_image_is_not_root_and_has_the_event_counter_but_no_torch_or_compiler(containers, image):
    code = (
        "import ctypes, importlib.util as u, os, shutil, fr_exporter.probe as p;"
        "ctypes.CDLL(p.__path__[0] + '/sources/libfr_events.so');"
        "print(os.getuid(), u.find_spec('torch'), shutil.which('cc'))"
    )
    assert containers.run("--entrypoint=python3", image, "-c", code) == "65532 None None"


def test_the_installed_package_prints_the_rules_and_the_dashboards(containers, image):
    dashboards = {f"{path.stem.removeprefix('fr-exporter-')}-dashboard": path for path in ROOT.glob("grafana/*/*.json")}
    for what, path in {"rules": RULES, "runbooks": ROOT / "docs/alerts.md", **dashboards}.items():
        assert containers.run(image, "print", what) == path.read_text().strip()


def test_the_pods_containers_work_under_an_id_that_the_cluster_assigns(containers, image, tmp_path):
    pod, user = Pod(tmp_path, image), "--user=1000680000:0"
    containers.run(user, *pod.flags("fr-exporter-probe"))
    assert (tmp_path / "fr-exporter-probe/sitecustomize.py").stat().st_uid == 1000680000
    with containers.start(user, *pod.flags("fr-exporter")) as sidecar:
        wait_for(lambda: scrape(pod.address).value("fr_exporter_readable_inputs", kind="stats"), sidecar.log)


def test_it_serves_a_verdict_outlasts_sigterm_and_logs_the_verdict(containers, image):
    address = f"127.0.0.1:{free_port()}"
    variables = {"WEB_LISTEN_ADDRESS": address, "DUMP_DIR": "/dumps", "LINGER": 600}
    flags = [f"--env=FR_EXPORTER_{name}={value}" for name, value in variables.items()]
    with containers.start(*flags, f"--volume={shared('dumps/gpu-error')}:/dumps:ro", image) as exporter:
        wait_for(lambda: set(scrape(address).culprits()) == {12, 14}, exporter.log)
        exporter.send("TERM")
        wait_for(lambda: "stopping soon" in exporter.log(), exporter.log)
        assert set(scrape(address).culprits()) == {12, 14}
        exporter.send("INT")  # cuts the linger short
        assert exporter.process.wait() == 0
        assert "desync" in exporter.log().partition("last verdict")[2]


@pytest.mark.parametrize(
    "python", ["python3", "python3 -I", "/opt/venv/bin/python", "/opt/conda/bin/python", "/opt/conda-venv/bin/python"]
)
def test_the_mounts_attach_the_probe_and_leave_the_images_python_as_it_was(python, containers, pod, trainer_image):
    code = (
        "import importlib.util as u, os, sys;"
        "print(os.environ['PYTHONPATH'], u.find_spec('their_model') is None, sys.prefix, sys.base_prefix, sys.path);"
        "print('fr_exporter.probe.boot' in sys.modules)"
    )
    command = [trainer_image, *python.split(), "-c", code]
    alone = containers.run(*command).splitlines()
    assert alone[0].startswith("/code:/libraries")
    assert pod.marker.exists()
    assert containers.run(*pod.flags("trainer"), *command).splitlines() == [alone[0], "True"]
    assert not pod.marker.exists()


@pytest.mark.parametrize("prefix", ["python-free-threaded", "python-new"])
def test_the_mounts_attach_the_probe_to_the_newest_pythons(prefix, containers, pod):
    parts = [f"--volume={tool(prefix)}/bin:/opt/conda/bin:ro"]
    parts += [f"--volume={path}:/opt/conda/lib/{path.name}:ro" for path in tool(prefix).glob("lib/python3.??*")]
    code = "import sys; print('fr_exporter.probe.boot' in sys.modules)"
    libraries = [f"--volume={tool(prefix)}/lib:/shared:ro", "--env=LD_LIBRARY_PATH=/shared"]
    assert (
        containers.run(*pod.flags("trainer"), *parts, *libraries, BASE, "/opt/conda/bin/python", "-c", code) == "True"
    )


def trainer_of(containers, pod, trainer_image, tmp_path, script):
    """The arguments for the pod's own container, with two ranks."""
    library("torch")
    if containers.run(BASE, "python3", "-V").split(".")[1] != str(sys.version_info.minor):
        missing("the base image's Python cannot import this environment's torch")
    libraries = Path(importlib.util.find_spec("torch").origin).parents[1]
    (tmp_path / "train.py").write_text(script)
    (tmp_path / "train.py").chmod(0o644)
    return [
        *pod.flags("trainer"),
        f"--volume={libraries}:/libraries:ro",
        f"--volume={tmp_path}/train.py:/train.py:ro",
        "--tmpfs=/tmp",
        "--env=GLOO_SOCKET_IFNAME=lo",
        trainer_image,
        *["/opt/venv/bin/python", "-m", "torch.distributed.run", "--nproc-per-node=2"],
        *["--master-addr=127.0.0.1", f"--master-port={free_port()}", "/train.py"],
    ]


@pytest.mark.wide
@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_the_sidecar_shows_a_stuck_workers_line_with_no_extra_rights(start, containers, pod, trainer_image, tmp_path):
    """Each container has its own user and its own pid namespace, and neither has a capability."""
    trainer = trainer_of(containers, pod, trainer_image, tmp_path, STUCK_WORKER.replace("START", start))
    with containers.start(*pod.flags("fr-exporter")) as sidecar, containers.start(*trainer) as job:

        def lines():
            findings = scrape(pod.address).select("fr_rank_finding_info", role="culprit")
            return [(finding.labels["rank"], finding.labels["where"]) for finding in findings]

        expected = [("1", "__getitem__ (train.py:9), in wait() of threading")]
        wait_for(lambda: lines() == expected, lambda: f"{expected}, not {lines()}: {sidecar.log()}{job.log()}")
        wait_for(lambda: "is in __getitem__ (train.py:9)" in sidecar.log(), sidecar.log)
        assert "fr-exporter:" not in job.log()


def test_the_sidecar_names_the_stuck_rank_of_a_trainer_that_is_another_user(containers, pod, trainer_image, tmp_path):
    trainer = trainer_of(containers, pod, trainer_image, tmp_path, HANG)
    with containers.start(*pod.flags("fr-exporter")) as sidecar, containers.start(*trainer) as job:
        wait_for(lambda: scrape(pod.address).culprits(), lambda: sidecar.log() + job.log())
        metrics = scrape(pod.address)
        assert metrics.culprits() == {1: "absent"}
        assert metrics.value("fr_rank_info", rank=1, training_job="llama", pod="llama-0", node="node-7") == 1
        sidecar.send("TERM")
        assert sidecar.process.wait() == 0
        assert "desync" in sidecar.log().partition("last verdict")[2]
    assert (tmp_path / "fr-exporter-stats/stats").stat().st_mode & 0o7777 == 0o777


def test_an_init_container_that_cannot_write_lets_the_pod_start(containers, image):
    assert containers.run("--entrypoint=fr-exporter-pod", image, "prepare") == ""


def test_a_sidecar_whose_port_is_taken_stays_up_and_serves_once_it_is_free(containers, pod):
    with socket.create_server(("127.0.0.1", int(pod.address.split(":")[1]))) as holder:  # noqa: SIM117
        with containers.start(*pod.flags("fr-exporter")) as sidecar:
            wait_for(lambda: "starting it again" in sidecar.log(), sidecar.log)
            holder.close()
            wait_for(lambda: scrape(pod.address).samples, sidecar.log)
            sidecar.send("TERM")
            assert sidecar.process.wait() == 0
            assert "stopping soon" in sidecar.log()
