"""The variables that switch PyTorch's recorder on. Whatever the user has set stands."""

import contextlib
import os
from collections.abc import Mapping
from types import ModuleType

from fr_exporter.probe.imports import when_imported

_ENTRIES = "2000"  # PyTorch's own default from 2.11; before that the ring is off

# The name that wins from torch 2.8, then the one that older versions and NCCL's gates up to 2.10 read.
_SIZE_NAMES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_PREFIX_NAMES = ("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")


def missing_variables(environment: Mapping[str, str], dump_directory: str | None) -> dict[str, str]:
    """What to add to `environment`. A size under one name is repeated under the other, or ours could outrank it."""
    size = next((environment[name] for name in _SIZE_NAMES if environment.get(name)), _ENTRIES)
    wanted = dict.fromkeys(_SIZE_NAMES, size) | {"TORCH_NCCL_DUMP_ON_TIMEOUT": "1"}
    # With a dynamic file name no rank is appended, so every rank would write the one file that a prefix names.
    if dump_directory and not any(map(environment.get, (*_PREFIX_NAMES, "TORCH_FR_DUMP_DYNAMIC_FILE_NAME"))):
        wanted |= dict.fromkeys(_PREFIX_NAMES, os.path.join(dump_directory, "rank_"))
    return {name: value for name, value in wanted.items() if not environment.get(name)}


def switch_on_with_torch() -> None:
    """For routes without `fr-exporter run`: only the process itself sees what its image and ConfigMaps have set."""
    when_imported("torch", _switch_on)


def _switch_on(_torch: ModuleType) -> None:
    usable = None
    if directory := os.environ.get("FR_EXPORTER_DUMP_DIR"):
        with contextlib.suppress(OSError):  # PyTorch then keeps its own folder, which beats losing the dump
            os.makedirs(directory, exist_ok=True)
            usable = os.path.abspath(directory)
    os.environ.update(missing_variables(os.environ, usable))
