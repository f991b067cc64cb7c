"""The chart's templates, with no cluster."""

import shutil
import subprocess

import pytest
import yaml

from fr_exporter import __version__
from fr_exporter.probe.switches import missing_variables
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


def test_a_variable_from_the_values_replaces_the_charts_own():
    flags = ["--values", CHART / "ci/standalone-values.yaml", "--set-string=env.FR_EXPORTER_LOG_FORMAT=text"]
    (deployment,) = render(CHART, *flags, "--show-only=templates/deployment.yaml")
    entries = deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    assert [entry["value"] for entry in entries if entry["name"] == "FR_EXPORTER_LOG_FORMAT"] == ["text"]


def test_the_policy_moves_to_v1_where_the_cluster_serves_it():
    flags = ["--set=injection.enabled=true", "--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"]
    versions = [item["apiVersion"] for item in render(CHART, *flags) if item["kind"].startswith("Mutating")]
    assert versions == ["admissionregistration.k8s.io/v1"] * 2


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("injection.enable=true", "enable"),
        ("podMonitor.interval=soon", "interval"),
        ("sidecar.pythonLibs={lib}", "pythonLibs"),
        ("sidecar.resources.limits.cpu=null", "cpu"),
        ("standalone.enabled=true", "standalone.dumpVolume"),
    ],
)
def test_a_wrong_value_is_named(setting, complaint):
    done = subprocess.run([program("helm"), "template", CHART, "--set", setting], capture_output=True, text=True)
    assert done.returncode == 1
    assert complaint in done.stderr


def test_the_example_route_takes_the_page_to_its_receiver():
    command = [program("amtool"), "config", "routes", "test", f"--config.file={EXAMPLES}/monitoring/alertmanager.yml"]
    assert checked([*command, "alertname=CollectiveDesync"]).strip() == "training-on-call"
    assert checked([*command, "alertname=Other"]).strip() == "default"
