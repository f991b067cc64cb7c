"""Writes `promtool test rules` cases for the shipped rules, and runs all of a test module's in one go."""

import functools
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import yaml

from fr_exporter.collectors.registry import samples
from tests.support.prometheus import RULES, rule_groups
from tests.support.rig import program

_TELLING = ("rank", "cause", "pod", "actor", "reason")


def selector(name, labels):
    return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items() if value != "") + "}"


def scraped(pods_at, seconds, step=5, **target):
    """The real collectors' series, as promtool's values. `pods_at(t)` gives each pod's snapshot; a pod that it leaves
    out has gone, and one whose snapshot is None is not scraped at that moment."""
    times = range(0, seconds + 1, step)
    values, showing = defaultdict(dict), defaultdict(set)
    for t in times:
        pods = pods_at(t)
        for pod in (pods.keys() | showing.keys()) - {pod for pod, snapshot in pods.items() if snapshot is None}:
            labels = {"namespace": "ml", "pod": pod, "instance": f"{pod}:19870"} | target
            now = _series(pods[pod], labels) if pod in pods else {}
            for series in now.keys() | showing[pod]:
                values[series][t] = now.get(series, "stale")
            showing[pod] = set(now)
    return {series: " ".join(points.get(t, "_") for t in times) for series, points in values.items()}


def _series(snapshot, target):
    """Only those that some rule reads."""
    found = {}
    for metric, own in samples(snapshot).items():
        for _, values, value, extra in own if metric.name in _rules_text() and metric.kind != "histogram" else ():
            labels = {key: text for key, text in (*zip(metric.labels, values, strict=True), *extra) if text}
            found[selector(metric.name, target | labels)] = f"{float(value):f}"
    return found


_rules_text = functools.cache(RULES.read_text)


def alert(name, **labels):
    return {"alertname": name} | labels


@dataclass
class Case:
    """`firing` maps seconds to exactly the alerts that fire then. No others, but those in `also`, may ever have fired.
    `annotations` is one of promtool's own alert_rule_test items. Alerts are told apart by `labels`."""

    series: dict
    firing: dict
    also: Sequence = ()
    annotations: dict | None = None
    labels: Sequence = _TELLING
    alone: bool = False  # its series or alerts have no namespace by which to tell them from those of other cases

    def expectations(self, matcher=""):
        by, firing = f"by (alertname, {', '.join(self.labels)})", f'ALERTS{{alertstate="firing"{matcher}}}'

        def expect(expression, at, alerts):
            expected = [{"labels": text, "value": 1} for text in sorted({selector("", one) for one in alerts})]
            return {"expr": expression, "eval_time": f"{at}s", "exp_samples": expected}

        end, ever = max(self.firing), [*self.also, *(one for alerts in self.firing.values() for one in alerts)]
        each = [expect(f"count {by} ({firing})", at, alerts) for at, alerts in self.firing.items()]
        return [*each, expect(f"group {by} (last_over_time({firing}[{end + 1}s]))", end, ever)]


def failures(cases, step, rules=RULES):
    """What promtool says of each case that fails, by the case's name.

    promtool's time goes by the number of evaluations, so the cases share one run, each in namespaces of its own."""
    together = {name: case for name, case in cases.items() if not (case.alone or case.annotations)}
    series = {_apart(text, name): values for name, case in together.items() for text, values in case.series.items()}
    expected = [
        one | {"exp_samples": [sample | {"labels": _apart(sample["labels"], name)} for sample in one["exp_samples"]]}
        for name, case in together.items()
        for one in case.expectations(f',namespace=~"{name}/.*"')
    ]
    groups = {"together": (series, expected, None)} | {
        name: (case.series, case.expectations(), case.annotations)
        for name, case in cases.items()
        if name not in together
    }
    found = _run(groups, step, rules)
    for problem in re.split(r"(?m)^(?= +expr:)", found.pop("together", "")):
        if problem.strip():
            owner = re.search(r'namespace=~\\"(.*?)/', problem)
            for name in [owner[1]] if owner else together:  # a rule that fails ends the run
                found[name] = found.get(name, "") + problem
    return found


def _apart(series, name):
    return re.sub(r'\b(namespace|instance|sidecar)="', rf'\1="{name}/', series)


def _run(groups, step, rules):
    document = {
        "rule_files": [str(rules)],
        "evaluation_interval": f"{step}s",
        "group_eval_order": [group["name"] for group in rule_groups()],
        "tests": [
            {
                "name": name,
                "interval": f"{step}s",
                "input_series": [{"series": text, "values": values} for text, values in series.items()],
                "promql_expr_test": expected,
                "alert_rule_test": [annotations] if annotations else [],
            }
            for name, (series, expected, annotations) in groups.items()
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        given, report = Path(folder, "cases.yml"), Path(folder, "report.xml")
        given.write_text(yaml.dump(document, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper)))
        command = [program("promtool"), "test", f"--junit={report}", "rules", given]
        done = subprocess.run(command, capture_output=True, text=True)
        results = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    assert [result.get("name") for result in results] == list(groups), done.stdout + done.stderr
    found = {result.get("name"): "\n".join(problem.text for problem in result) for result in results if len(result)}
    assert bool(found) == bool(done.returncode), done.stdout + done.stderr
    return found


class Batch:
    """Decorates a generator of cases, and makes a test of it. The first test to run has promtool run them all."""

    def __init__(self, step):
        self._step, self._generators = step, []

    def __call__(self, generator):
        def test():
            own = [text for name, text in self._failures.items() if name.partition("-")[0] == generator.__name__]
            assert not own, "\n".join(own)

        self._generators.append(generator)
        return test

    @functools.cached_property
    def _failures(self):
        cases = {f"{each.__name__}-{number}": one for each in self._generators for number, one in enumerate(each(), 1)}
        assert {name.partition("-")[0] for name in cases} == {each.__name__ for each in self._generators}
        return failures(cases, self._step)
