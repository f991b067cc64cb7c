"""Reads the stack frames of dumps, snapshots and stats files."""

import functools
import re
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fr_exporter.model.frames import call_site
from fr_exporter.model.text import clean
from fr_exporter.model.trace import Frame
from fr_exporter.stats.frames import is_installed, shortened
from fr_exporter.stats.layout import TIMING_FOLDER

_DEEPEST = 2000  # frames that are looked through for the script's
_MOST_STACKS = 256  # different ones in a dump, of which the newest are read
_FIELDS = ("name", "filename", "line")
_FILE, _LINE, _PLACE = itemgetter("filename"), itemgetter("line"), itemgetter(*_FIELDS)
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3\.\d+t?/(?!site-packages|dist-packages)|^<frozen ")


def read_frames(frames: Sequence[Mapping[str, Any]]) -> tuple[Frame, ...]:
    return tuple(
        frame(str(own.get("name", "?")), str(own.get("filename", "?")), int(own.get("line", 0)), own.get("standard"))
        for own in shortened(frames[:_DEEPEST], _is_the_scripts)
        if TIMING_FOLDER not in str(own.get("filename"))
    )


def with_listed_stacks(document: Any) -> Any:
    """Gives a sample's entries their frames, which the probe has listed once for each stack."""
    if isinstance(document, dict) and (stacks := document.get("stacks")):
        for entry in document["entries"]:
            if "stack" in entry:
                entry["frames"] = stacks[entry["stack"]]
    return document


def read_sites(entries: Sequence[Mapping[str, Any]]) -> tuple[tuple[tuple[Frame, ...], ...], NDArray[np.int16] | None]:
    """The different call sites, and each entry's. Frames that cannot be read give no site, and spoil nothing else."""
    sites: dict[tuple[Frame, ...], int] = {(): 0}
    stacks: dict[object, int] = {}
    column = [0] * len(entries)
    for row, entry in reversed(list(enumerate(entries))):
        try:
            if frames := entry.get("frames"):
                key = entry["stack"] if "stack" in entry else (*map(_LINE, frames), *map(_FILE, frames[:4]))
                if (index := stacks.get(key)) is None and len(stacks) < _MOST_STACKS:
                    index = stacks[key] = sites.setdefault(_site(tuple(map(_PLACE, frames[:_DEEPEST]))), len(sites))
                column[row] = index or 0
        except (KeyError, TypeError, ValueError, ArithmeticError):
            continue
    return (tuple(sites), np.array(column, np.int16)) if len(sites) > 1 else ((), None)


@functools.lru_cache(maxsize=_MOST_STACKS)  # a job's ranks have the same stacks
def _site(places: tuple[tuple[Any, ...], ...]) -> tuple[Frame, ...]:
    return call_site(read_frames([dict(zip(_FIELDS, place, strict=True)) for place in places]))


def _is_the_scripts(own: Mapping[str, Any]) -> bool:
    file = str(own.get("filename", "?"))
    return not (is_installed(file) or own.get("standard", _STANDARD_LIBRARY.search(file)))


def frame(function: str, file: str, line: int, standard: object = None) -> Frame:
    """Builds a Frame. A probe says whether it is in the standard library, and otherwise the path must tell."""
    standard = _STANDARD_LIBRARY.search(file) if standard is None else standard
    return Frame(clean(function), clean(file, 256), line, bool(standard))
