"""Writes docs/metrics.md from the collectors' declarations."""

from pathlib import Path

from fr_exporter.collectors import exporter, registry
from fr_exporter.collectors.metric import Metric

PAGE = Path(__file__).resolve().parents[1] / "docs/metrics.md"
INTRODUCTION = """# Metrics

This page lists every metric, and the [glossary](glossary.md) defines the words. It is written from the code by
`python scripts/metrics_page.py`.

What was not measured is absent, and never zero. A label with no value is left out. Histograms are classic ones.

| label | meaning |
|---|---|
| `training_job` | The job's name. It is the exporter's `--training-job`, or else the probe's, or the dumps' folder. |
| `world` | One `init_process_group`. Live, it is a label that the ranks agree on. For dumps, it is their subfolder. |
| `rank` | The rank in that world. |
| `group` | The backend and the group's name, as in `nccl:35`. A hashed name gives way to a hash of the members. |
| `description` | The group's `group_desc`. |
| `scope`, `namespace` | Only a [hub](hub.md) adds these. `scope` is `job`, and `namespace` is the job's, if known. |
"""


def row(metric: Metric) -> str:
    labels = ", ".join(label for label in metric.labels if label != "training_job")
    return f"| `{metric.name}` | {metric.kind} | {labels} | {metric.help} |"


def page() -> str:
    parts = [INTRODUCTION, "All but the exporter's own metrics also carry `training_job`.\n"]
    for module in registry.COLLECTORS:
        metrics = registry.declared(module) + (registry.declared(registry) if module is exporter else [])
        title = module.__name__.rpartition(".")[2].replace("_", " ").capitalize()
        purpose = (module.__doc__ or "").partition("\n")[0]
        table = "\n".join(["| metric | type | labels | meaning |", "|---|---|---|---|", *map(row, metrics)])
        parts.append(f"## {title}\n\n{purpose}\n\n{table}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
