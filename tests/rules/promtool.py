"""Writes `promtool test rules` cases for the shipped rules, and runs them."""

import subprocess
from collections import defaultdict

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
            now = {}
            for metric, found in samples(pods[pod]).items() if pod in pods else ():
                for _, own, value, extra in found:
                    both = labels | {key: text for key, text in (*zip(metric.labels, own, strict=True), *extra) if text}
                    if metric.kind != "histogram":
                        now[selector(metric.name, both)] = f"{float(value):f}"
            for series in now.keys() | showing[pod]:
                values[series][t] = now.get(series, "stale")
            showing[pod] = set(now)
    return {series: " ".join(points.get(t, "_") for t in times) for series, points in values.items()}


def alert(name, **labels):
    return {"alertname": name} | labels


def check(home, series, firing, *, step=5, also=(), annotations=None, rules=RULES, labels=_TELLING):
    """`firing` maps seconds to exactly the alerts that fire then. No others, but those in `also`, may ever have fired.
    `annotations` is one of promtool's own alert_rule_test items. Alerts are told apart by `labels`."""
    by = f"group by (alertname, {', '.join(labels)})"

    def expect(expression, at, alerts):
        expected = [{"labels": text, "value": 1} for text in sorted({selector("", one) for one in alerts})]
        return {"expr": expression, "eval_time": f"{at}s", "exp_samples": expected}

    end, ever = max(firing), [*also, *(one for alerts in firing.values() for one in alerts)]
    tests = [expect(f'{by} (ALERTS{{alertstate="firing"}})', at, alerts) for at, alerts in firing.items()]
    tests.append(expect(f'{by} (last_over_time(ALERTS{{alertstate="firing"}}[{end}s]))', end, ever))
    case = {
        "interval": f"{step}s",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": tests,
        "alert_rule_test": [annotations] if annotations else [],
    }
    document = {
        "rule_files": [str(rules)],
        "evaluation_interval": f"{step}s",
        "group_eval_order": [group["name"] for group in rule_groups()],
        "tests": [case],
    }
    (home / "case.yml").write_text(yaml.dump(document, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper)))
    done = subprocess.run([program("promtool"), "test", "rules", home / "case.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
