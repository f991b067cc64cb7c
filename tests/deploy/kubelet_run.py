"""The chart under a real kubelet: `make test-kubelet`. One Job, with an injected sidecar, hangs, is named by the
chart's hub, is let go and completes."""

import importlib.util
import json
from pathlib import Path

import pytest

from tests.deploy.test_chart_cluster import INJECT, RESTRICTED, container, env, pod
from tests.support.cluster import CHART
from tests.support.containers import BASE
from tests.support.gloo import GLOO, TRAIN
from tests.support.node import ADDRESS, NODE, node
from tests.support.rig import library, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ON_THE_NODE = {"nodeName": NODE, "hostNetwork": True}
HUB_PORT = 19871  # it shares the node's network with the sidecar


def install(kube, image):
    settings = {
        "image": {"repository": image, "tag": "latest", "pullPolicy": "Never"},
        "injection": {"enabled": True},
        "podMonitor": {"enabled": False},
        "prometheusRule": {"enabled": False},
        "stallAfter": 3,
        "sidecar": {"linger": 5},
        "hub": {
            "env": {  # no proxy runs, so the API's Service leads nowhere
                "KUBERNETES_SERVICE_HOST": "127.0.0.1",
                "KUBERNETES_SERVICE_PORT": str(kube.port),
                "FR_EXPORTER_WEB_LISTEN_ADDRESS": f":{HUB_PORT}",
            }
        },
    }
    (kube.home / "values.json").write_text(json.dumps(settings))
    kube.helm(
        "install", "fr-exporter", CHART, "-n", "monitoring", "--create-namespace", "-f", kube.home / "values.json"
    )
    spec = "/spec/template/spec"
    patch = [{"op": "add", "path": f"{spec}/{key}", "value": value} for key, value in ON_THE_NODE.items()]
    patch.append({"op": "replace", "path": f"{spec}/containers/0/ports/0/containerPort", "value": HUB_PORT})
    kube.kubectl("patch", "deployment/fr-exporter-hub", "-n", "monitoring", "--type=json", "-p", json.dumps(patch))
    wait_for(lambda: container(kube.admit(pod()), "fr-exporter"), "the policy to inject")


def job(control):
    libraries = Path(importlib.util.find_spec("torch").origin).parents[1]
    folders = {"libraries": libraries, "code": TRAIN.parent, "control": control}
    launcher = ["python3", "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    trainer = {
        "name": "trainer",
        "image": BASE,
        "imagePullPolicy": "Never",
        "command": [*launcher, f"/code/{TRAIN.name}", "--home=/control", "--fault=loader", "--rank=1"],
        "env": env(PYTHONPATH="/libraries", **GLOO),
        "securityContext": RESTRICTED,
        "volumeMounts": [{"name": name, "mountPath": f"/{name}", "readOnly": name != "control"} for name in folders],
    }
    volumes = [{"name": name, "hostPath": {"path": str(path)}} for name, path in folders.items()]
    spec = ON_THE_NODE | {"restartPolicy": "Never", "containers": [trainer], "volumes": volumes}
    template = {"metadata": {"labels": INJECT}, "spec": spec}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "llama"},
        "spec": {"backoffLimit": 0, "template": template},
    }


def test_the_sidecar_starts_first_the_hub_names_the_rank_and_the_job_completes(containers, image, tmp_path_factory):
    library("torch")
    home = tmp_path_factory.mktemp("n")
    (control := home / "control").mkdir()
    control.chmod(0o777)
    with node(home, containers, [BASE, image]) as (kube, box):

        def said():
            logs = "".join(f"--- {log}\n{log.read_text()[-1500:]}" for log in home.glob("pods/*/*/*.log"))
            return logs + kube.kubectl("get", "events", "-A")[-4000:]

        def culprits():
            password = kube.kubectl(
                *("get", "secret/fr-exporter-password", "-n", "monitoring"),
                "-ogo-template={{.data.password | base64decode}}",
            )
            report = json.loads(box.fetch(f"http://me:{password}@{ADDRESS}:{HUB_PORT}/api/v1/jobs") or '{"jobs": []}')
            return [(each["name"], one["rank"], one["cause"]) for each in report["jobs"] for one in each["culprits"]]

        install(kube, image)
        kube.create(job(control))
        wait_for((control / "fault").exists, said)
        assert wait_for(culprits, said) == [("llama", 1, "absent")]
        (finding,) = (
            line
            for line in box.fetch(f"http://[::1]:{HUB_PORT}/metrics").splitlines()
            if line.startswith("fr_rank_finding_info") and 'role="culprit"' in line
        )
        assert all(label in finding for label in ('namespace="default"', f'node="{NODE}"', 'pod="llama-'))
        kube.kubectl("rollout", "status", "deployment/fr-exporter-hub", "-n", "monitoring", "--timeout=60s")

        (control / "finish").touch()
        (control / "release").touch()
        kube.kubectl("wait", "--for=condition=Complete", "job/llama", "--timeout=120s")
        (ended,) = json.loads(kube.kubectl("get", "pods", "-ojson"))["items"]

    statuses = ended["status"]["initContainerStatuses"] + ended["status"]["containerStatuses"]
    probe, sidecar, trainer = (status["state"]["terminated"] for status in statuses)
    print(probe, sidecar, trainer, sep="\n")
    assert [(status["restartCount"], status["state"]["terminated"]["exitCode"]) for status in statuses] == [(0, 0)] * 3
    assert probe["finishedAt"] <= sidecar["startedAt"] <= trainer["startedAt"]
    assert trainer["finishedAt"] < sidecar["finishedAt"]
