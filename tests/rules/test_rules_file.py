"""The rules file against the collectors, the runbooks and the chart."""

import re
import subprocess

import pytest
import yaml

from fr_exporter.collectors import registry
from fr_exporter.collectors.registry import COLLECTORS, declared
from fr_exporter.web.query import Query
from fr_exporter.web.runbook import runbook_page
from rules.generate import generate
from tests.support.cluster import CHART, checked, render
from tests.support.prometheus import RULES, dropped, rule_groups
from tests.support.rig import ROOT, program

ALL = [rule for group in rule_groups() for rule in group["rules"]]
ALERTS = [rule for rule in ALL if "alert" in rule]
THRESHOLDS = yaml.safe_load((CHART / "values.yaml").read_text())["prometheusRule"]["thresholds"]


def rendered(chart, *flags):
    (resource,) = render(chart, "--show-only=templates/prometheusrule.yaml", *flags)
    return resource


def test_the_files_are_what_the_code_generates():
    assert {path: path.read_text() for path in generate()} == generate(), "run `make rules`"


def test_there_are_few_recording_rules_and_no_rule_reads_a_result_of_its_own_group():
    assert len(ALL) - len(ALERTS) <= 15
    for group in rule_groups():
        recorded = {rule["record"] for rule in group["rules"] if "record" in rule}
        assert recorded.isdisjoint(re.findall(r"[\w:]+", str([rule | {"record": ""} for rule in group["rules"]])))


def test_the_chart_drops_no_series_that_an_alert_needs_of_a_sidecar():
    read = {name for rule in ALL for name in re.findall(r"\bfr_\w+", rule["expr"])}
    assert set(filter(dropped, read)) == {"fr_straggler_delay_seconds_total"}  # which the hub has too


def test_promtool_accepts_the_rules_as_they_are():
    assert "SUCCESS" in checked([program("promtool"), "check", "rules", "--lint-fatal", RULES])


def test_every_series_that_a_rule_reads_is_exported_or_recorded():
    exported = {metric.name for module in (*COLLECTORS, registry) for metric in declared(module)}
    read = {name for rule in ALL for name in re.findall(r"[\w:]*\bfr_[\w:]+", rule["expr"])}
    read = {re.sub("_seconds_(sum|count)$", "_seconds", name) for name in read}
    assert read - exported - {rule.get("record") for rule in ALL} == set()


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_every_alert_has_a_runbook_and_a_test(rule):
    name = rule["alert"]
    assert rule["annotations"]["runbook"] == f"docs/alerts.md#{name.lower()}"
    runbook = (ROOT / "docs/alerts.md").read_text().partition(f"### {name}\n")[2].partition("\n#")[0]
    assert re.findall(r"\*\*(\w+)\.\*\*", runbook) == ["Meaning", "Impact", "Diagnosis", "Mitigation"]
    assert any(f'alert("{name}"' in path.read_text() for path in (ROOT / "tests/rules").glob("test_*.py"))


def test_each_threshold_of_the_chart_is_in_the_rules_or_is_given_to_the_exporters():
    marked = set(re.findall(r"# threshold: ([a-z]\w+)", RULES.read_text()))
    flags = set(re.findall(r"\$thresholds\.(\w+)", (CHART / "templates/_helpers.tpl").read_text()))
    assert marked ^ flags == THRESHOLDS.keys()


def test_a_packaged_chart_installs_the_same_rules_and_the_dashboards(tmp_path):
    checked([program("helm"), "package", CHART, "--destination", tmp_path])
    (package,) = tmp_path.glob("*.tgz")
    unmarked = re.sub(r" # threshold: \w+$", "", RULES.read_text(), flags=re.MULTILINE)
    installed = rendered(package, "--set=hub.enabled=false")["spec"]
    assert installed == yaml.safe_load(unmarked)

    maps = render(package, "--show-only=templates/dashboards.yaml", "--set=dashboards.namespace=grafana")
    files = {path.name: path.read_text().strip() for path in (ROOT / "grafana/dashboards").iterdir()}
    assert {name: text.strip() for item in maps for name, text in item["data"].items()} == files
    assert len({item["metadata"]["name"] for item in maps}) == 3
    assert {(m["metadata"]["namespace"], m["metadata"]["labels"]["grafana_dashboard"]) for m in maps} == {
        ("grafana", "1")
    }


def test_values_replace_thresholds_and_the_interval(tmp_path):
    settings = ["thresholds.timeoutNearFraction=0.25", "thresholds.pageHoldSeconds=1000000"]
    settings += ["thresholds.stalledFor=7m", "interval=2s", "labels.release=stack"]
    resource = rendered(CHART, *(f"--set=prometheusRule.{setting}" for setting in settings))
    groups = resource["spec"]["groups"]
    assert ">= 0.25\n" in alerts_of(resource)["CollectiveTimeoutNear"]["expr"]
    assert "[1000000s]" in alerts_of(resource)["CollectiveDesync"]["expr"]
    assert [rule.get("for") for rule in groups[1]["rules"] if rule["alert"] == "CollectiveStalled"] == ["7m", None]
    assert [group["interval"] for group in groups] == ["2s", "2s", "30s", "30s"]
    assert resource["metadata"]["labels"]["release"] == "stack"
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(resource["spec"]))
    checked([program("promtool"), "check", "rules", tmp_path / "rules.yml"])


def alerts_of(resource):
    return {rule["alert"]: rule for group in resource["spec"]["groups"] for rule in group["rules"] if "alert" in rule}


def test_values_add_labels_leave_alerts_out_and_say_where_the_runbooks_are():
    alerts = alerts_of(rendered(CHART, "--values", CHART / "ci/hardened-values.yaml"))
    assert alerts.keys() == {rule["alert"] for rule in ALERTS} - {"EventCacheMissing"}
    for name, rule in alerts.items():
        assert rule["labels"]["team"] == "training"
        assert rule["annotations"]["runbook_url"] == f"https://wiki.example.org/fr-exporter#{name.lower()}"


def test_by_default_each_alert_links_to_its_heading_in_the_served_runbooks():
    page = runbook_page(Query())
    for name, rule in alerts_of(rendered(CHART)).items():
        anchor = rule["annotations"]["runbook_url"].partition("/runbook#")[2]
        assert f'<h3 id="{anchor}">{name}</h3>'.encode() in page
    assert set(re.findall(rb'href="#?(.*?)"', page)) - {b"./?"} <= set(re.findall(rb' id="(.*?)"', page))


@pytest.mark.parametrize(
    "setting", ["pageAtTimeout=0.5", "pageAtTimeoutFraction=50", "stalledFor=30", "pageHoldSeconds=5m"]
)
def test_a_wrong_threshold_is_refused_by_name(setting):
    command = [program("helm"), "template", CHART, f"--set=prometheusRule.thresholds.{setting}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert setting.partition("=")[0] in done.stderr
