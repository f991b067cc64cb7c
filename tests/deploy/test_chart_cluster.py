"""The chart against a real API server with the operators' real CRDs."""

import contextlib
import json
import re
import shlex
import sys
from collections import Counter

import pytest
import yaml

from fr_exporter.view import keys
from tests.support.cluster import CHART, EXAMPLES, checked
from tests.support.exporter import fetch
from tests.support.interpreters import tool
from tests.support.rig import free_port, process, wait_for

pytestmark = pytest.mark.slow

INJECT = {"fr-exporter/mode": "inject"}
SCENARIOS = sorted((CHART / "ci").glob("*-values.yaml"))
DISK = {"provisioner": "example.org/disk"}
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def pod(labels=INJECT, metadata=None, spec=None, **trainer):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "llama-0", "labels": labels} | (metadata or {}),
        "spec": {"containers": [{"name": "trainer", "image": "my-trainer"} | trainer]} | (spec or {}),
    }


def from_template(template):
    return {"apiVersion": "v1", "kind": "Pod", **template, "metadata": template["metadata"] | {"name": "llama-0"}}


def container(admitted, name):
    spec = admitted["spec"]
    return next((c for c in spec["containers"] + spec.get("initContainers", []) if c["name"] == name), None)


def variables(admitted, name="trainer"):
    entries = container(admitted, name).get("env", [])
    assert len(entries) == len({entry["name"] for entry in entries})
    return {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in entries}


def mounts(admitted, name="trainer"):
    return {mount["mountPath"]: mount for mount in container(admitted, name)["volumeMounts"]}


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def owned_by(name):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": f"uid-of-{name}", "controller": True}
    return {"ownerReferences": [owner]}


def pod_templates(item):
    if isinstance(item, dict) and "containers" in item.get("spec", {}):
        return [item]
    children = item.values() if isinstance(item, dict) else item if isinstance(item, list) else []
    return [template for child in children for template in pod_templates(child)]


@pytest.mark.parametrize("values", SCENARIOS, ids=lambda path: path.stem)
def test_the_chart_installs(values, kube):
    name = values.stem.removesuffix("-values")
    # This policy must match nothing, or it would act on the other tests' pods for a moment after it is removed.
    flags = ["--values", values, "--namespace=restricted", "--set=injection.namespaceSelector.matchLabels.no=where"]
    kube.helm("lint", "--strict", CHART, "--values", values)
    rendered = kube.helm("template", name, CHART, *flags, "--kube-version=1.34.3")
    kube.kubectl("create", "--dry-run=server", "--validate=strict", "-f-", text=rendered)
    kube.helm("install", name, CHART, *flags)
    selector = f"--selector=app.kubernetes.io/instance={name}"
    listing = kube.kubectl("get", "deployments,podmonitors,mutatingadmissionpolicies", "-A", selector, "-ojson")
    ours = json.loads(listing)["items"]
    expected = {
        "injection": {"MutatingAdmissionPolicy": 1, "PodMonitor": 2, "Deployment": 1},
        "standalone": {"Deployment": 2, "PodMonitor": 2},
        "no-operator": {"MutatingAdmissionPolicy": 1, "Deployment": 2},
        "hardened": {"MutatingAdmissionPolicy": 1, "PodMonitor": 2, "Deployment": 2},
    }
    assert Counter(item["kind"] for item in ours) == expected[name]
    for item in ours:
        if item["kind"] == "Deployment":
            admitted = kube.admit(from_template(item["spec"]["template"]), "restricted")
            given, mounted = variables(admitted, "fr-exporter"), mounts(admitted, "fr-exporter")
            for path in (value for key, value in given.items() if key.endswith(("_DIR", "_FILE", "_ON_HANG"))):
                (mount,) = [mount for folder, mount in mounted.items() if path.startswith(folder)]
                assert mount.get("readOnly", False) == (path != given.get("FR_EXPORTER_STATE_DIR"))


def test_the_hub_gets_a_claim_once_the_cluster_has_a_default_class_and_then_keeps_it(kube):
    kube.add_namespace("storage")

    def upgrade(*flags):
        notes = kube.helm("upgrade", "--install", "kept", CHART, "--namespace=storage", *flags)
        hub = json.loads(kube.kubectl("get", "deployment/kept-fr-exporter-hub", "--namespace=storage", "-ojson"))
        (state,) = hub["spec"]["template"]["spec"]["volumes"]
        assert ("has no claim" in notes) == ("emptyDir" in state)
        return state.get("persistentVolumeClaim", {}).get("claimName")

    kube.create({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "disk"}} | DISK)
    assert upgrade() is None
    kube.kubectl("annotate", "storageclass/disk", "storageclass.kubernetes.io/is-default-class=true")
    try:
        claim = upgrade()
    finally:
        kube.kubectl("delete", "storageclass/disk")
    assert kube.kubectl("get", f"pvc/{claim}", "--namespace=storage", "-ojsonpath={.spec.storageClassName}") == "disk"
    assert upgrade() == claim
    assert upgrade("--set=hub.persistence.enabled=false") is None


def test_the_password_outlasts_an_upgrade_and_a_new_install_so_running_sidecars_stay_readable(kube):
    kube.add_namespace("access")

    def upgrade():
        notes = kube.helm("upgrade", "--install", "closed", CHART, "--namespace=access")
        (command,) = re.findall(r"kubectl (.* get secret .*)", notes)
        password = kube.kubectl(*shlex.split(command))
        assert f"FR_EXPORTER_WEB_PUBLIC_KEY={keys.public_key(password)}" in notes
        return password

    first = upgrade()
    assert upgrade() == first
    kube.helm("uninstall", "closed", "--namespace=access")
    assert upgrade() == first


def test_on_openshift_a_pod_gets_no_id_from_us_unless_it_is_root_and_keeps_its_pull_secrets(kube):
    kube.add_namespace("assigned", watch="no")
    settings = "injection.enabled=true,openshift=true,image.pullSecrets={ours,both},webConfigSecret=web"
    only_there = r"injection.namespaceSelector.matchLabels.kubernetes\.io/metadata\.name=assigned"
    kube.helm("install", "assigned", CHART, "--namespace=assigned", f"--set={settings},{only_there}")

    def admit(**spec):
        return kube.admit(pod(spec=spec), "assigned")

    wait_for(lambda: container(admit(), "fr-exporter"), "the policy to inject", timeout=60)
    for user, ours in [(1000680000, None), (0, 65532)]:
        injected = admit(securityContext={"runAsUser": user})["spec"]["initContainers"]
        assert [each["securityContext"].get("runAsUser") for each in injected] == [ours] * 2
    admitted = admit(imagePullSecrets=[{"name": "theirs"}, {"name": "both"}])
    assert [secret["name"] for secret in admitted["spec"]["imagePullSecrets"]] == ["theirs", "both", "ours"]
    assert next(v["secret"] for v in admitted["spec"]["volumes"] if v["name"] == "fr-exporter-web")["optional"]
    assert "/fr-exporter/web" in mounts(admitted, "fr-exporter").keys() - mounts(admitted).keys()


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_example_is_accepted_and_its_pods_get_one_native_sidecar(example, kube):
    templates = pod_templates([kube.admit(item) for item in yaml.safe_load_all(example.read_text())])
    assert templates
    for template in templates:
        ours = kube.admit(from_template(template))["spec"]["initContainers"]
        assert [(c["name"], c.get("restartPolicy")) for c in ours] == [
            ("fr-exporter-probe", None),
            ("fr-exporter", "Always"),
        ]


def test_an_injected_pod_passes_restricted(kube):
    assert container(kube.admit(pod(securityContext=RESTRICTED), "restricted"), "fr-exporter")
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        kube.admit(pod(), "restricted")


def test_the_sidecar_cannot_hold_the_trainer_back(kube):
    theirs = {"name": "fetch", "image": "tools"}
    admitted = kube.admit(
        pod(spec={"hostNetwork": True, "initContainers": [theirs], "securityContext": {"runAsUser": 0}})
    )
    assert [c["name"] for c in admitted["spec"]["initContainers"]] == ["fetch", "fr-exporter-probe", "fr-exporter"]
    sidecar = container(admitted, "fr-exporter")
    assert not {"startupProbe", "readinessProbe", "livenessProbe", "lifecycle", "ports"} & set(sidecar)
    assert sidecar["securityContext"]["runAsUser"] == 65532


def test_every_container_gets_the_recorder_and_the_probe_but_no_pythonpath(kube):
    admitted = kube.admit(pod(spec={"containers": [{"name": name, "image": "my-trainer"} for name in ("a", "b")]}))
    for name in ("a", "b"):
        given = variables(admitted, name)
        assert given["TORCH_FR_BUFFER_SIZE"] == given["TORCH_NCCL_TRACE_BUFFER_SIZE"] == "2000"
        assert not [variable for variable in given if variable.startswith("PYTHON")]
        assert {"/usr/lib/python312.zip", "/opt/conda/lib/python311.zip"} <= set(mounts(admitted, name))
        for variable in ("FR_EXPORTER_STATS_DIR", "FR_EXPORTER_DUMP_DIR", "FR_EXPORTER_TRAINING_JOB"):
            assert given[variable] == variables(admitted, "fr-exporter")[variable]
    assert "FR_EXPORTER_LOCAL_RANKS_ONLY" not in variables(admitted, "fr-exporter")


def test_the_pods_settings_are_neither_replaced_nor_outranked(kube):
    theirs = env(PYTHONPATH="/code", TORCH_NCCL_TRACE_BUFFER_SIZE="9", TORCH_NCCL_DEBUG_INFO_TEMP_FILE="/out/t_")
    theirs += [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token", "optional": True}}}]
    mount = {"name": "out", "mountPath": "/out", "subPath": "run", "readOnly": True}
    admitted = kube.admit(pod(env=theirs, volumeMounts=[mount], spec={"volumes": [{"name": "out", "emptyDir": {}}]}))
    assert container(admitted, "trainer")["env"][-4:] == theirs
    assert mounts(admitted)["/out"] == mount
    assert not {"TORCH_FR_BUFFER_SIZE", "TORCH_FR_DUMP_TEMP_FILE"} & set(variables(admitted))
    assert variables(admitted)["TORCH_NCCL_DUMP_ON_TIMEOUT"] == "1"
    assert "/out" not in mounts(admitted, "fr-exporter")


def test_recorder_settings_that_a_config_map_may_hold_are_left_to_the_probe(kube):
    given = variables(kube.admit(pod(envFrom=[{"configMapRef": {"name": "nccl"}}])))
    assert "FR_EXPORTER_STATS_DIR" in given
    assert not [name for name in given if name.startswith("TORCH_")]


def test_the_sidecar_follows_the_trainer_to_a_shared_volume_and_reads_only_its_own_ranks(kube):
    paths = {"outputs": "/outputs/", "out": "/out", "shm": "/dev/shm"}
    theirs = {
        "FR_EXPORTER_DUMP_DIR": "/outputs/$(FR_EXPORTER_TRAINING_JOB)",
        "FR_EXPORTER_STATS_DIR": "/dev/shm/stats",
        "FR_EXPORTER_TRAINING_JOB": "theirs",
    }
    admitted = kube.admit(
        pod(
            env=env(**dict(reversed(theirs.items()))),
            volumeMounts=[{"name": name, "mountPath": path, "subPath": "team"} for name, path in paths.items()],
            spec={"volumes": [{"name": name, "emptyDir": {}} for name in paths]},
        )
    )
    assert (theirs | {"FR_EXPORTER_LOCAL_RANKS_ONLY": "true"}).items() <= variables(admitted, "fr-exporter").items()
    followed = mounts(admitted, "fr-exporter")
    assert followed["/outputs/"] == {"name": "outputs", "mountPath": "/outputs/", "subPath": "team", "readOnly": True}
    assert followed["/dev/shm"] == {"name": "shm", "mountPath": "/dev/shm", "subPath": "team"}
    assert "/out" not in followed
    assert "TORCH_FR_DUMP_TEMP_FILE" not in variables(admitted)


def test_the_probe_is_mounted_inside_another_volume_only_on_request(kube):
    theirs = {"volumeMounts": [{"name": "env", "mountPath": "/opt/conda"}], "spec": {"volumes": [{"name": "env"}]}}

    def folders(annotation):
        admitted = kube.admit(pod(metadata={"annotations": {"fr-exporter/python-lib": annotation}}, **theirs))
        return {path.rpartition("/")[0] for path in mounts(admitted) if path.endswith(".zip")}

    assert folders("/opt/conda/lib/") == {"/opt/conda/lib"}
    assert (
        folders("")
        == folders("no: such path")
        == folders("/usr/../lib")
        == {"/usr/lib", "/usr/lib64", "/usr/local/lib"}
    )


def test_the_named_containers_get_the_probe_through_pythonpath_and_keep_their_own(kube):
    show = [sys.executable, "-c", "import os, sys; print(os.environ['PYTHONPATH'], sys.argv[1:])"]
    containers = {
        "command": {"command": show, "args": ["two words"]},
        "bare": {},
        "own": {"env": env(PYTHONPATH="/code")},
        "other": {"command": show},
    }
    admitted = kube.admit(
        pod(
            metadata={"annotations": {"fr-exporter/attach-to": "command, bare,own"}},
            spec={"containers": [{"name": name, "image": "my-trainer"} | own for name, own in containers.items()]},
        )
    )

    def paths(name):
        return [entry["value"] for entry in container(admitted, name)["env"] if entry["name"] == "PYTHONPATH"]

    words = container(admitted, "command")["command"] + container(admitted, "command")["args"]
    assert checked(words, env={"PYTHONPATH": "/image"}) == "/fr-exporter/probe:/image ['two words']\n"
    assert checked(words, env={}) == "/fr-exporter/probe ['two words']\n"
    assert [paths(name) for name in containers] == [
        [],
        ["/fr-exporter/probe"],
        ["/code", "/fr-exporter/probe:$(PYTHONPATH)"],
        [],
    ]
    assert container(admitted, "other")["command"] == show


FULL = {"limits": {"cpu": "8", "memory": "1Gi"}, "requests": {"cpu": "8000m", "memory": "1073741824"}}


@pytest.mark.parametrize(
    ("qos", "parts"),
    [
        ("BestEffort", {}),
        ("BestEffort", {"resources": {"limits": {"nvidia.com/gpu": 8}, "requests": {"cpu": 0}}}),
        ("Burstable", {"resources": {"requests": {"memory": "1Gi"}}}),
        ("Burstable", {"resources": FULL, "spec": {"initContainers": [{"name": "fetch", "image": "tools"}]}}),
        ("Guaranteed", {"resources": FULL}),
        ("Guaranteed", {"resources": {"limits": FULL["limits"]}}),
        ("Guaranteed", {"resources": FULL, "spec": {"resources": FULL}}),
    ],
)
def test_injection_keeps_the_qos_class(qos, parts, kube):
    injected = kube.admit(pod(**parts))
    assert container(injected, "fr-exporter")
    assert injected["status"]["qosClass"] == kube.admit(pod(labels={}, **parts))["status"]["qosClass"] == qos


JOB = {"batch.kubernetes.io/job-name": "set-node-0"}
JOBSET = JOB | {"jobset.sigs.k8s.io/jobset-name": "set", "jobset.sigs.k8s.io/restart-attempt": "2"}


@pytest.mark.parametrize(
    ("labels", "metadata", "job", "attempt"),
    [
        (JOB, owned_by("set-node-0"), "set-node-0", "uid-of-set-node-0"),
        (JOBSET, owned_by("set-node-0"), "set", "2"),
        ({"training.kubeflow.org/job-name": "torch"}, owned_by("torch"), "torch", "uid-of-torch"),
        ({"ray.io/cluster": "ray-x7k2p"}, owned_by("ray-x7k2p"), "ray-x7k2p", "uid-of-ray-x7k2p"),
        (JOBSET | {"fr-exporter/training-job": "mine", "fr-exporter/attempt": "b"}, {}, "mine", "b"),
        # Two Jobs that form one world must not get different attempts.
        (JOB | {"fr-exporter/training-job": "mine"}, owned_by("set-node-0"), "mine", None),
        ({}, owned_by("statefulset"), "statefulset", "uid-of-statefulset"),
        ({}, {}, "llama-0", None),
        ({}, {"name": "", "generateName": "llama-"}, "llama-", None),
    ],
)
def test_the_job_and_the_attempt_come_from_the_operators_labels(labels, metadata, job, attempt, kube):
    given = variables(kube.admit(pod(INJECT | labels, metadata)))
    assert (given["FR_EXPORTER_TRAINING_JOB"], given.get("FR_EXPORTER_ATTEMPT")) == (job, attempt)


@pytest.mark.parametrize(
    ("item", "namespace"),
    [
        (pod(labels={}), "default"),
        (pod(), "unwatched"),
        (pod(spec={"os": {"name": "windows"}}), "default"),
        (pod(spec={"volumes": [{"name": "fr-exporter-stats"}]}), "default"),
        (pod(spec={"initContainers": [{"name": "fr-exporter-probe", "image": "theirs"}]}), "default"),
    ],
    ids=["no label", "other namespace", "windows", "volume name taken", "container name taken"],
)
def test_a_pod_that_is_not_for_us_is_admitted_untouched(item, namespace, kube):
    admitted = kube.admit(item, namespace)
    assert not container(admitted, "fr-exporter")
    assert variables(admitted) == {}


def test_a_pod_that_uses_our_paths_or_is_a_copy_of_an_injected_one_is_not_rejected(kube):
    paths = ["/fr-exporter/dumps", "/usr/lib/python312.zip"]
    theirs = [{"name": "theirs", "mountPath": path} for path in paths]
    admitted = kube.admit(pod(volumeMounts=theirs, spec={"volumes": [{"name": "theirs"}]}))
    assert [mounts(admitted)[path] for path in paths] == theirs
    assert container(admitted, "fr-exporter")
    assert kube.admit(pod(spec=admitted["spec"]))["spec"] == admitted["spec"]


def test_scrape_annotations_are_added_unless_the_pod_has_its_own(kube):
    assert kube.admit(pod())["metadata"]["annotations"] == {
        "prometheus.io/scrape": "true",
        "prometheus.io/port": "19870",
    }
    theirs = {"prometheus.io/port": "8080"}
    assert kube.admit(pod(metadata={"annotations": theirs}))["metadata"]["annotations"] == theirs


def test_prometheus_finds_each_running_sidecar_once(kube, tmp_path):
    """No operator runs here. So the PodMonitor is shown to equal the example scrape job, and that job is run."""
    (job,) = yaml.safe_load((EXAMPLES / "monitoring/prometheus.yml").read_text())["scrape_configs"]
    (endpoint,) = json.loads(kube.kubectl("get", "podmonitor/main-fr-exporter", "-ojson"))["spec"][
        "podMetricsEndpoints"
    ]
    monitor = [
        {re.sub("([A-Z])", r"_\1", key).lower(): v for key, v in rule.items()} for rule in endpoint["relabelings"]
    ]
    assert monitor[:-1] == [{"action": "replace"} | rule for rule in job["relabel_configs"][:-4]]
    assert (endpoint["interval"], endpoint["honorLabels"]) == (job["scrape_interval"], job["honor_labels"])

    kube.add_namespace("team")
    for name, phase, address in [
        ("waiting", "Pending", "127.0.0.1"),
        ("v4", "Running", "127.0.0.1"),
        ("v6", "Running", "::1"),
    ]:
        kube.create(pod(metadata={"name": name}, ports=[{"containerPort": 29500}]), "--namespace=team")
        kube.set_status(name, "team", phase=phase, podIP=address)
    port, web = free_port(), f"127.0.0.1:{free_port()}"
    job["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(kube.kubeconfig)
    (tmp_path / "config.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}).replace("19870", str(port)))

    def targets():
        with contextlib.suppress(OSError):
            found = json.loads(fetch(f"http://{web}/api/v1/targets"))["data"]["activeTargets"]
            return len(found) >= 2 and sorted((target["labels"] for target in found), key=lambda labels: labels["pod"])
        return None

    flags = [
        f"--config.file={tmp_path}/config.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={web}",
    ]
    with process([tool("prometheus-discovery/bin/prometheus"), *flags]):
        common = {"app": "fr-exporter", "job": "fr-exporter", "namespace": "team"}
        assert wait_for(targets, "Prometheus to find the pods") == [
            common | {"pod": "v4", "instance": f"127.0.0.1:{port}"},
            common | {"pod": "v6", "instance": f"[::1]:{port}"},
        ]
