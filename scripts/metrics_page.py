"""Writes docs/metrics.md from the collectors' declarations."""

from pathlib import Path

from fr_exporter.collectors import exporter, registry
from fr_exporter.collectors.metric import Metric

PAGE = Path(__file__).resolve().parents[1] / "docs/metrics.md"
INTRODUCTION = """# Metrics

`python scripts/metrics_page.py` writes this page from the code, and a test fails when they differ.

What was not measured is absent, never zero. A label with no value is left out. Histograms are classic.

| label | meaning |
|---|---|
| `training_job` | `--training-job`, else the probe's, else the dumps' first subfolder or directory, else `default` |
| `world` | one `init_process_group`: a hash of its rendezvous, or for dumps their subfolder |
| `rank` | the rank in that world |
| `group` | the backend and the group's name, as in `nccl:35`; for a hashed name, a hash of its members instead |
| `description` | the group's `group_desc` |
| `scope`, `namespace` | from a [hub](hub.md): `job`, and the job's namespace where discovery knows it |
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
