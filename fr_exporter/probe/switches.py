"""Sets the environment variables that turn the Flight Recorder on. Whatever the user has set stands."""

import contextlib
import os
from types import ModuleType

from fr_exporter import torch_settings
from fr_exporter.probe.imports import when_imported
from fr_exporter.stats.layout import dump_directories
from fr_exporter.torch_settings import DUMP_ON_TIMEOUT, PREFIX, SIZE, WHOLE_PATH, Environment, Release

_OURS = "_FR_EXPORTER_ADDED"  # the variables that `fr-exporter run` set before it knew the job's torch


def missing_variables(
    environment: Environment, dump_directory: str | None, torch: Release | None = None
) -> dict[str, str]:
    """What to add to `environment` for this release of torch, or else for any. A size under one name is repeated
    under the other, or ours could outrank it."""
    size = next(filter(None, map(environment.get, SIZE)), str(torch_settings.DEFAULT_ENTRIES))
    wanted = dict.fromkeys(SIZE, size) | {DUMP_ON_TIMEOUT[1]: "1"}
    # With a whole path no rank is appended, so every rank would write the one file that a prefix names.
    if dump_directory and not any(map(environment.get, (*PREFIX, WHOLE_PATH))):
        wanted |= dict.fromkeys(PREFIX, os.path.join(dump_directory, "rank_"))
    needed = torch_settings.needed(torch) if torch else wanted
    return {name: value for name, value in wanted.items() if name in needed and not environment.get(name)}


def variables_for_command(environment: Environment, dump_directory: str | None) -> dict[str, str]:
    """The command may run any Python, even one too old for the probe, so it gets the variables of every release. The
    probe takes back those that its torch does not need."""
    added = missing_variables(environment, dump_directory)
    return added | {_OURS: ",".join(added)} if added else {}


def switch_on_with_torch() -> None:
    """Sets the variables when torch is imported. Only the process knows its torch, and what its image has set."""
    when_imported("torch", _switch_on)


def _switch_on(module: ModuleType) -> None:
    torch = torch_settings.release(module.__version__)
    ours, needed = os.environ.get(_OURS, "").split(","), torch_settings.needed(torch)
    for new, old in (SIZE, PREFIX, DUMP_ON_TIMEOUT):
        # A launch script may have changed the value since, and then it is the user's.
        if old in ours and old not in needed and os.environ.get(old) == os.environ.get(new, "1"):
            del os.environ[old]
    usable = None
    for directory in dump_directories(os.environ.get("FR_EXPORTER_DUMP_DIR", ""))[:1]:
        with contextlib.suppress(OSError):  # PyTorch then keeps its own folder, which beats losing the dump
            os.makedirs(directory, exist_ok=True)
            usable = os.path.abspath(directory)
    os.environ.update(missing_variables(os.environ, usable, torch))
