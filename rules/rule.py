"""Builds recording rules and alerts.

`@name@` in an expression or a `for` stands for the chart value `prometheusRule.thresholds.name`.
"""

import textwrap
from collections.abc import Sequence
from typing import Any

Rule = dict[str, Any]

_PAGE = '{{ or $labels.page_url (print "http://" $labels.instance) }}'
# Only a hub knows namespaces.
_QUERY = (
    "training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}"
    "{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}"
)
WORLD_URL = f"{_PAGE}/?{_QUERY}"
INCIDENT_URL = f"{_PAGE}/incident?{_QUERY}"


def record(name: str, expr: str) -> Rule:
    return {"record": name, "expr": _tidy(expr)}


def alert(
    name: str,
    expr: str,
    summary: str,
    *,
    after: str = "",
    severity: str = "warning",
    hidden: Sequence[str] = (),
    **annotations: str,
) -> Rule:
    """`after` is the rule's `for`. The `hidden` labels are there for the annotations alone, and are taken off the
    alert, since each change in one of them would start a new alert."""
    annotations = {"summary": summary, **annotations, "runbook": f"docs/alerts.md#{name.lower()}"}
    if "page_url" in hidden:
        annotations["runbook_url"] = f"{_PAGE}/runbook#{name.lower()}"
    return {
        "alert": name,
        "expr": _tidy(expr),
        **({"for": after} if after else {}),
        "labels": {"severity": severity, **dict.fromkeys(hidden, "")},
        "annotations": annotations,
    }


def _tidy(expr: str) -> str:
    """Indents each line by the depth of its parentheses, whatever pieces the expression was put together from."""
    lines, depth = [], 0
    for line in filter(None, map(str.strip, expr.splitlines())):
        lines.append(textwrap.indent(line, "  " * (depth - len(line) + len(line.lstrip(")")))))
        depth += line.count("(") - line.count(")")
    return "\n".join(lines)
