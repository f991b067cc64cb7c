"""Writes docs/configuration.md from the commands' own flags."""

import argparse
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest import mock

from fr_exporter import torch_settings
from fr_exporter.cli.flags.parser import Parser
from fr_exporter.cli.main import COMMANDS, load
from fr_exporter.stats.layout import default_stats_directory

PAGE = Path(__file__).resolve().parents[1] / "docs/configuration.md"
INTRODUCTION = """# Flags and variables

This page lists every flag and environment variable. It is written from the code by
`python scripts/configuration_page.py`.

```sh
fr-exporter serve --stall-after 30 --dump-dir /dumps/a --dump-dir /dumps/b
FR_EXPORTER_STALL_AFTER=30 FR_EXPORTER_DUMP_DIR=/dumps/a,/dumps/b fr-exporter serve  # the same
```

A flag outranks its variable, and an empty variable counts as unset. The variable of a flag that takes no value is
`true` or `false`. The variable of a flag that can be repeated has commas between its values.
"""
PROBE = """## The probe

The probe reads these variables in the training process. It also reads those of `run`'s flags for folders, the job's
name and what to measure, so they work however the probe is [attached](attaching.md).
"""
PROBE_VARIABLES = {
    "FR_EXPORTER_ATTEMPT": "tells this run of the job from earlier ones, and becomes part of the `attempt` label",
    "FR_EXPORTER_STEP_TIMING": "`off` keeps the probe from timing and tracing steps",
    "FR_EXPORTER_GPU_MARKS": "`off` keeps the probe from following the GPU's progress with CUDA events",
    "FR_EXPORTER_OPEN_INSTRUCT": "`true` times the weight syncs of [open-instruct](frameworks.md#open-instruct)",
}
# One process of ours passes these to another. They are no settings.
INTERNAL_VARIABLES = {"FR_EXPORTER_CLAIMED", "FR_EXPORTER_OWN_JOB", "FR_EXPORTER_RUN"}
TORCH = """## PyTorch

`run` and the probe set these variables of PyTorch's, unless you have set them. Each release gets the names it needs.
"""
TORCH_VARIABLES = {
    torch_settings.SIZE: f"{torch_settings.DEFAULT_ENTRIES}, the entries that the recorder keeps",
    torch_settings.PREFIX: "`rank_` in the dump directory, if there is one",
    torch_settings.DUMP_ON_TIMEOUT[1:]: "1, so that a timeout writes a dump",
}


class Rows(Parser):
    """Notes a table's row for each argument that a command declares."""

    def __init__(self) -> None:
        self.rows: dict[str, tuple[str, str, str, str]] = {}
        super().__init__(add_help=False)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        action = super().add_argument(*names, **options)
        value = action.metavar or ("NAME" if action.choices else action.dest.upper())
        words = [*action.option_strings[-1:], *([value] if action.nargs != 0 else [])]
        usage = f"`{' '.join(words)}`" + (", repeatable" if options.get("action") == "append" else "")
        self.rows[names[-1]] = (usage, "", shown(action.default), meaning(action.help or "", action.choices))
        return action

    def flag(self, name: str, *, help: str, default: object = None, **options: Any) -> None:
        super().flag(name, help=help, default=default, **options)
        variable = f"`{self.variables[-1]}`"
        self.rows[name] = (self.rows[name][0], variable, shown(default), meaning(help, options.get("choices")))


def shown(default: object) -> str:
    if default is None or default is False or default == "":
        return ""
    text = f"{default:g}" if isinstance(default, float) else str(default)
    return f"`{text.replace(default_stats_directory(), '/dev/shm/fr-exporter-UID')}`"


def meaning(help: str, choices: Iterable[str] | None) -> str:
    """Words that hold Markdown's own characters become code."""
    text = re.sub(r"(?<![^ ])([^ `]*[<*\[{][^ `]*?)(?=[,;]?( |$))", r"`\1`", help).replace("|", r"\|")
    return f"{text} (one of {', '.join(f'`{choice}`' for choice in choices)})" if choices else text


def table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]]) + "\n"


def commands() -> dict[str, Rows]:
    parsers = {name: Rows() for name in COMMANDS}
    with mock.patch.dict(os.environ, clear=True):  # a default may come from a variable
        for name, parser in parsers.items():
            load(name).configure(parser)
    return parsers


def page() -> str:
    parts, parsers = [INTRODUCTION], commands()
    for name, parser in parsers.items():
        parts.append(f"## {name}\n\nUse `fr-exporter {name}` to {COMMANDS[name]}.\n")
        shared = [
            flag for flag, row in parser.rows.items() if name != "serve" and parsers["serve"].rows.get(flag) == row
        ]
        if own := [row for flag, row in parser.rows.items() if flag not in shared]:
            parts.append(table(("argument", "variable", "default", "meaning"), own))
        if shared:
            parts.append(f"It takes these flags as `serve` does: {', '.join(f'`{flag}`' for flag in shared)}.\n")
    flags = {variable for parser in parsers.values() for variable in parser.variables}
    probe = [(f"`{variable}`", text) for variable, text in PROBE_VARIABLES.items() if variable not in flags]
    torch = [(", ".join(f"`{name}`" for name in names), value) for names, value in TORCH_VARIABLES.items()]
    parts += [PROBE, table(("variable", "meaning"), probe), TORCH, table(("variable", "value"), torch)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
