"""The variables that steer PyTorch's recorder, and where each release writes its dumps.

Every process under `fr-exporter run` imports this, so it imports next to nothing itself.
"""

import os
from collections.abc import Mapping

Release = tuple[int, ...]  # such as (2, 16)
Environment = Mapping[str, str]

# Of each pair, the first wins from torch 2.8. The second is all that earlier releases know.
SIZE = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
PREFIX = ("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
DUMP_ON_TIMEOUT = ("TORCH_FR_DUMP_ON_TIMEOUT", "TORCH_NCCL_DUMP_ON_TIMEOUT")  # here the first is new in 2.15
WHOLE_PATH = "TORCH_FR_DUMP_DYNAMIC_FILE_NAME"  # the prefix is the file's whole name
DEFAULT_ENTRIES = 2000
ON_BY_DEFAULT = (2, 11)  # before this release, NCCL also reads the size's older name itself

_NEW_NAMES = (2, 8)
_LAYOUTS = ((2, 0), (2, 7), (2, 9), (2, 11))  # the first release with each default prefix


def release(version: str) -> Release:
    """Parses a version: (2, 16) from "2.16.0+cu132". Raises ValueError."""
    return tuple(map(int, version.split(".")[:2]))


def flag(environment: Environment, *names: str, default: bool = False) -> bool:
    """Reads a boolean variable as c10d does."""
    value = next(filter(None, map(environment.get, names)), None)
    return default if value is None else value.lower() in ("1", "y", "yes", "t", "true")


def needed(torch: Release) -> set[str]:
    """The variables that a release needs. It logs a deprecation in every rank for the others, or ignores them."""
    names = {SIZE[0], PREFIX[0]} if torch >= _NEW_NAMES else {PREFIX[1]}
    if torch < ON_BY_DEFAULT:
        names.add(SIZE[1])
    if torch < (2, 15):
        names.add(DUMP_ON_TIMEOUT[1])
    return names


def ring_size(environment: Environment, torch: Release) -> int:
    text = _first(environment, SIZE, torch).strip()
    return int(text) if text.isdecimal() else DEFAULT_ENTRIES * (torch >= ON_BY_DEFAULT)


def dump_path(environment: Environment, torch: Release, rank: int) -> str:
    prefix = _first(environment, PREFIX, torch)
    if prefix and flag(environment, WHOLE_PATH):
        return os.path.abspath(prefix)
    return os.path.abspath(f"{prefix or _default_prefix(environment, torch)}{rank}")


def prefix_variable(environment: Environment) -> str | None:
    """The variable for the dump prefix that is in force on a recent release."""
    return next(filter(environment.get, PREFIX), None)


def default_prefixes(environment: Environment) -> list[str]:
    """The default dump prefixes of every release, the latest first."""
    return list(dict.fromkeys(_default_prefix(environment, torch) for torch in reversed(_LAYOUTS)))


def _first(environment: Environment, pair: tuple[str, str], torch: Release) -> str:
    return next(filter(None, map(environment.get, pair if torch >= _NEW_NAMES else pair[1:])), "")


def _default_prefix(environment: Environment, torch: Release) -> str:
    if torch < (2, 7):
        return "/tmp/nccl_trace_rank_"
    cache = (torch >= (2, 11) and environment.get("XDG_CACHE_HOME")) or os.path.expanduser("~/.cache")
    return f"{cache}/torch/{'comm_lib' if torch >= (2, 9) else 'nccl'}_trace_rank_"
