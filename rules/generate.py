"""Puts the rules in groups, and writes them as YAML with the thresholds filled in or left to Helm."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from rules import exporters, hangs, speed, trends, verdict, weight_sync

_DEPLOY = Path(__file__).resolve().parents[1] / "deploy"
_CHART = _DEPLOY / "helm/fr-exporter"
PLAIN_FILE, CHART_FILE = _DEPLOY / "prometheus/rules.yml", _CHART / "files/rules.yml"

_THRESHOLD = re.compile(r"@(\w+)@")
_SLOWER = (speed, trends, weight_sync, exporters)
_PLAIN_HEADER = """\
# fr-exporter's rules. docs/alerts.md has the runbooks. This file is generated from the Python in rules/.
#
# In your copy, you may edit the value on a line that ends in "# threshold: NAME". One name can mark several lines.
"""
_CHART_HEADER = "# Generated from the Python in rules/. The chart evaluates each `expr` and `for` as a template.\n"


def groups() -> list[dict[str, Any]]:
    """No rule reads a result of its own group, so the alerts are kept apart from the recording rules."""
    slower = [rule for module in _SLOWER for rule in module.RULES]
    return [
        {"name": "fr-exporter.verdict", "interval": "5s", "rules": verdict.RULES},
        {"name": "fr-exporter.hangs", "interval": "5s", "rules": hangs.RULES},
        {"name": "fr-exporter.rates", "interval": "30s", "rules": [rule for rule in slower if "record" in rule]},
        {"name": "fr-exporter.trends", "interval": "30s", "rules": [rule for rule in slower if "alert" in rule]},
    ]


def generate() -> dict[Path, str]:
    """Each file's text. The thresholds' defaults are those of the chart's values."""
    defaults = yaml.safe_load((_CHART / "values.yaml").read_text())["prometheusRule"]["thresholds"]
    return {
        PLAIN_FILE: _PLAIN_HEADER + "".join(_with_defaults(line, defaults) + "\n" for line in _yaml(str).splitlines()),
        CHART_FILE: _CHART_HEADER + _yaml(lambda text: _THRESHOLD.sub(r"{{ .thresholds.\1 }}", text)),
    }


def _with_defaults(line: str, defaults: dict[str, object]) -> str:
    marks = "".join(f" # threshold: {name}" for name in _THRESHOLD.findall(line))
    return _THRESHOLD.sub(lambda found: str(defaults[found[1]]), line) + marks


def _yaml(rewrite: Callable[[str], str]) -> str:
    class Dumper(yaml.SafeDumper):
        pass

    def represent(dumper: Dumper, text: str) -> yaml.Node:
        return dumper.represent_scalar("tag:yaml.org,2002:str", rewrite(text), "|" if "\n" in text else None)

    Dumper.add_representer(str, represent)
    return yaml.dump({"groups": groups()}, Dumper=Dumper, sort_keys=False, width=1 << 16)
