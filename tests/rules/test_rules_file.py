"""The rules file against the collectors, the runbooks and the chart."""

import re
import subprocess

import pytest
import yaml

from fr_exporter.collectors.registry import COLLECTORS, SUCCESS, declared
from fr_exporter.web.runbook import runbook_page
from tests.support.cluster import CHART, checked, render
from tests.support.prometheus import RULES, rule_groups
from tests.support.rig import ROOT, program

ALL = [rule for group in rule_groups() for rule in group["rules"]]
ALERTS = [rule for rule in ALL if "alert" in rule]
THRESHOLDS = yaml.safe_load((CHART / "values.yaml").read_text())["prometheusRule"]["thresholds"]


def rendered(chart, *flags):
    (resource,) = render(chart, "--show-only=templates/prometheusrule.yaml", *flags)
    return resource


def test_promtool_accepts_the_rules_as_they_are():
    assert "SUCCESS" in checked([program("promtool"), "check", "rules", "--lint-fatal", RULES])


def test_every_series_that_a_rule_reads_is_exported_or_recorded():
    exported = {metric.name for module in COLLECTORS for metric in declared(module)} | {SUCCESS.name}
    read = {name for rule in ALL for name in re.findall(r"[\w:]*\bfr_[\w:]+", rule["expr"])}
    read = {re.sub("_seconds_(sum|count)$", "_seconds", name) for name in read}
    assert read - exported - {rule.get("record") for rule in ALL} == set()


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_every_alert_has_a_runbook_and_a_test(rule):
    name = rule["alert"]
    assert rule["annotations"]["runbook"] == f"docs/alerts.md#{name.lower()}"
    runbook = (ROOT / "docs/alerts.md").read_text().partition(f"### {name}\n")[2].partition("\n#")[0]
    assert re.findall(r"\*\*(\w+)\.\*\*", runbook) == ["Meaning", "Impact", "Diagnosis", "Mitigation"]
    assert any(f'alert("{name}"' in path.read_text() for path in (ROOT / "tests/rules").glob("test_*_alerts.py"))


def test_the_charts_defaults_are_the_files_values():
    marked = set(re.findall(r"(\S+) # threshold: (\w+)$", RULES.read_text(), re.MULTILINE))
    marked.add(("1800", "pageSlowAfterSeconds"))  # the exporters' alone
    assert marked == {(str(value), name) for name, value in THRESHOLDS.items()}


def test_a_packaged_chart_installs_the_same_rules_and_the_dashboards(tmp_path):
    checked([program("helm"), "package", CHART, "--destination", tmp_path])
    (package,) = tmp_path.glob("*.tgz")
    unmarked = re.sub(r" # threshold: \w+$", "", RULES.read_text(), flags=re.MULTILINE)
    assert rendered(package, "--set=hub.enabled=false")["spec"] == yaml.safe_load(unmarked)

    maps = render(package, "--show-only=templates/dashboards.yaml", "--set=dashboards.namespace=grafana")
    files = {path.name: path.read_text().strip() for path in (ROOT / "grafana/dashboards").iterdir()}
    assert {name: text.strip() for item in maps for name, text in item["data"].items()} == files
    assert len({item["metadata"]["name"] for item in maps}) == 3
    assert {(m["metadata"]["namespace"], m["metadata"]["labels"]["grafana_dashboard"]) for m in maps} == {
        ("grafana", "1")
    }


def test_values_replace_thresholds_and_the_interval(tmp_path):
    settings = ["thresholds.pageAtTimeoutFraction=0.25", "thresholds.dumpMaxAgeSeconds=1000000"]
    settings += ["thresholds.stalledFor=7m", "interval=2s", "labels.release=stack"]
    resource = rendered(CHART, *(f"--set=prometheusRule.{setting}" for setting in settings))
    verdict = resource["spec"]["groups"][0]
    rules = {rule.get("record") or rule["alert"]: rule for rule in verdict["rules"]}
    assert "world:fr_timeout_used:ratio >= 0.25\n" in rules["rank:fr_page_due:info"]["expr"]
    assert "> 1000000\n" in rules["view:fr_current:info"]["expr"]
    assert (rules["CollectiveStalled"]["for"], verdict["interval"]) == ("7m", "2s")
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
    for name, rule in alerts_of(rendered(CHART)).items():
        anchor = rule["annotations"]["runbook_url"].partition("/runbook#")[2]
        assert f'<h3 id="{anchor}">{name}</h3>'.encode() in runbook_page()
    assert set(re.findall(rb'href="#?(.*?)"', runbook_page())) <= set(re.findall(rb' id="(.*?)"', runbook_page()))


@pytest.mark.parametrize(
    "setting", ["pageAtTimeout=0.5", "pageAtTimeoutFraction=50", "stalledFor=30", "pageHoldSeconds=5m"]
)
def test_a_wrong_threshold_is_refused_by_name(setting):
    command = [program("helm"), "template", CHART, f"--set=prometheusRule.thresholds.{setting}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert setting.partition("=")[0] in done.stderr
