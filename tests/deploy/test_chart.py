"""The chart's templates, with no cluster."""

import base64
import json
import re
import shutil
import subprocess

import pytest
import yaml

from fr_exporter import __version__
from fr_exporter.probe.switches import missing_variables
from fr_exporter.view import keys
from tests.support.cluster import CHART, EXAMPLES, checked, render
from tests.support.rig import program


@pytest.fixture(scope="module")
def parent_chart(tmp_path_factory):
    chart = shutil.copytree(EXAMPLES / "parent-chart", tmp_path_factory.mktemp("charts") / "trainer")
    shutil.copytree(CHART, chart / "charts/fr-exporter")
    return chart


def variables(container):
    return {entry["name"]: entry.get("value") for entry in container["env"]}


def test_the_chart_has_the_packages_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_the_copyable_snippet_is_what_the_templates_give(parent_chart):
    def our_parts(job):
        template = job["spec"]["template"]
        spec, trainer = template["spec"], template["spec"]["containers"][0]
        return template["metadata"], spec["initContainers"], spec["volumes"], trainer["env"], trainer["volumeMounts"]

    _, snippet = yaml.safe_load_all((EXAMPLES / "indexed-job.yaml").read_text())
    (rendered,) = render(parent_chart)
    assert our_parts(snippet) == our_parts(rendered)


def test_the_chart_switches_the_recorder_on_as_run_does(parent_chart):
    given = variables(render(parent_chart)[0]["spec"]["template"]["spec"]["containers"][0])
    recorder = {name: value for name, value in given.items() if name.startswith("TORCH_")}
    assert recorder == missing_variables({}, given["FR_EXPORTER_DUMP_DIR"])


def test_an_included_sidecar_on_a_shared_claim_reads_only_its_own_ranks(parent_chart):
    pod = render(parent_chart, "--set=dumpClaim=traces")[0]["spec"]["template"]["spec"]
    sidecar, trainer = pod["initContainers"][1], pod["containers"][0]
    assert variables(sidecar)["FR_EXPORTER_LOCAL_RANKS_ONLY"] == "true"
    assert {"name": "fr-exporter-dumps", "persistentVolumeClaim": {"claimName": "traces"}} in pod["volumes"]
    mount = {
        "name": "fr-exporter-dumps",
        "mountPath": "/fr-exporter/dumps",
        "subPathExpr": "$(FR_EXPORTER_TRAINING_JOB)",
    }
    assert mount in sidecar["volumeMounts"]
    assert mount in trainer["volumeMounts"]


def passwords_and_keys(*flags):
    items = render(CHART, "--set=injection.enabled=true", "--kube-version=1.36.0", *flags)
    passwords = [base64.b64decode(item["data"]["password"]).decode() for item in items if item["kind"] == "Secret"]
    (policy,) = [json.dumps(item) for item in items if item["kind"] == "MutatingAdmissionPolicy"]
    assert not any(password in policy for password in passwords)
    return passwords, set(re.findall(r"WEB_PUBLIC_KEY\W+value\W+dyn\W\W\W([\w+/]+=)", policy))


def test_injected_sidecars_get_the_public_key_of_a_password_that_each_install_draws():
    ([first], given), ([second], _) = passwords_and_keys(), passwords_and_keys()
    assert given == {keys.public_key(first)}
    assert first != second


def test_a_secret_of_ones_own_needs_no_cluster_and_access_can_be_left_open():
    key = keys.public_key("a password")
    assert passwords_and_keys("--set=access.secret=ours", f"--set=access.publicKey={key}") == ([], {key})
    assert passwords_and_keys("--set=access.enabled=false") == ([], set())


def test_a_parent_chart_gives_its_sidecars_only_the_key_that_it_is_told(parent_chart):
    def given(*flags):
        sidecar = render(parent_chart, *flags)[0]["spec"]["template"]["spec"]["initContainers"][1]
        return variables(sidecar).get("FR_EXPORTER_WEB_PUBLIC_KEY")

    key = keys.public_key("a password")
    assert (given(), given(f"--set=fr-exporter.access.publicKey={key}")) == (None, key)


def test_a_variable_from_the_values_replaces_the_charts_own():
    flags = ["--values", CHART / "ci/standalone-values.yaml", "--set-string=env.FR_EXPORTER_LOG_FORMAT=text"]
    (deployment,) = render(CHART, *flags, "--show-only=templates/deployment.yaml")
    entries = deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    assert [entry["value"] for entry in entries if entry["name"] == "FR_EXPORTER_LOG_FORMAT"] == ["text"]


def test_the_monitors_get_their_access_and_namespaces_and_the_hubs_their_digest():
    file = CHART / "ci/hardened-values.yaml"
    values = yaml.safe_load(file.read_text())
    templates = (f"--show-only=templates/{name}.yaml" for name in ("podmonitor", "hub-podmonitor", "hub-deployment"))
    objects = render(CHART, "--values", file, "--kube-version=1.34.3", *templates)
    sidecars, hubs = (own["spec"] for own in objects if own["kind"] == "PodMonitor")
    for monitor in (sidecars, hubs):
        (endpoint,) = monitor["podMetricsEndpoints"]
        assert {key: endpoint[key] for key in ("scheme", "tlsConfig", "basicAuth")} == values["hub"]["monitor"]
    assert sidecars["namespaceSelector"] == {"matchNames": ["default", "restricted", "unwatched"]}
    pods = [own["spec"]["template"]["spec"] for own in objects if own["kind"] == "Deployment"]
    assert [pod["containers"][0]["image"].partition("@")[2] for pod in pods] == [values["image"]["digest"]] * 2


POLICY = "--api-versions=admissionregistration.k8s.io/{}/MutatingAdmissionPolicy"


@pytest.mark.parametrize(
    ("flags", "version"),
    [
        (["--kube-version=1.34.3"], "v1beta1"),
        (["--kube-version=v1.36.0-gke.1"], "v1"),
        (["--kube-version=1.36.0", POLICY.format("v1beta1"), POLICY.format("v1")], "v1"),
        (["--kube-version=1.36.0", POLICY.format("v1beta1")], "v1beta1"),
    ],
)
def test_the_policy_has_the_version_that_the_cluster_serves(flags, version):
    items = render(CHART, "--set=injection.enabled=true", *flags)
    versions = [item["apiVersion"] for item in items if item["kind"].startswith("Mutating")]
    assert versions == [f"admissionregistration.k8s.io/{version}"] * 2


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--kube-version=1.33.4"], "Kubernetes v1.33.4 lacks"),
        (["--kube-version=1.35.0", "--api-versions=apps/v1/Deployment"], "--feature-gates=MutatingAdmissionPolicy"),
    ],
)
def test_injection_fails_with_a_reason_where_it_cannot_work(flags, reason):
    with pytest.raises(AssertionError, match=reason):
        render(CHART, "--set=injection.enabled=true", *flags)


@pytest.mark.parametrize(
    ("settings", "hubs"),
    [
        ([], 1),
        (["--set=hub.enabled=false"], 0),
        (["--set=podMonitor.enabled=false,prometheusRule.enabled=false,dashboards.enabled=false"], 0),
        (["--set-string=env.FR_EXPORTER_WEB_METRICS_ONLY=true"], 0),
        (["--set=hub.shards.a.selector=team=a,hub.shards.b.selector=team=b"], 2),
    ],
)
def test_a_release_has_a_hub_unless_it_could_be_of_no_use(settings, hubs):
    assert [item["kind"] for item in render(CHART, *settings)].count("Deployment") == hubs


def test_on_openshift_no_id_is_named():
    flags = ["--values", CHART / "ci/no-operator-values.yaml", "--api-versions=security.openshift.io/v1"]
    pods = [item["spec"]["template"] for item in render(CHART, *flags) if item["kind"] == "Deployment"]
    assert len(pods) == 2
    assert "65532" not in str(pods)
    assert all(pod["spec"]["containers"][0]["securityContext"]["runAsNonRoot"] for pod in pods)


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("injection.enable=true", "enable"),
        ("podMonitor.interval=soon", "interval"),
        ("sidecar.pythonLibs={lib}", "pythonLibs"),
        ("sidecar.resources.limits.cpu=null", "cpu"),
        ("standalone.enabled=true", "standalone.dumpVolume"),
        ("hub.enabled=false,podMonitor.dropPerGroupSeries=true", "needs a hub"),
        ("image.digest=abc", "digest"),
        ("hub.externalUrl=example.org", "externalUrl"),
        ("prometheusRule.disabled={HubDown,Nonesuch}", "no alert named Nonesuch"),
    ],
)
def test_a_wrong_value_is_named(setting, complaint):
    done = subprocess.run([program("helm"), "template", CHART, "--set", setting], capture_output=True, text=True)
    assert done.returncode == 1
    assert complaint in done.stderr


def test_the_example_route_takes_the_page_to_its_receiver():
    command = [program("amtool"), "config", "routes", "test", f"--config.file={EXAMPLES}/monitoring/alertmanager.yml"]
    for name in ("CollectiveDesync", "CollectiveStalled", "JobStandsStill"):
        assert checked([*command, f"alertname={name}", "severity=critical"]).strip() == "training-on-call"
        assert checked([*command, f"alertname={name}", "severity=warning"]).strip() == "default"
    assert checked([*command, "alertname=Other"]).strip() == "default"
