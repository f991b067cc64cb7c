"""Reads the stack frames of dumps, snapshots and stats files."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fr_exporter.model.text import clean
from fr_exporter.model.trace import Frame
from fr_exporter.stats.frames import is_installed, shortened
from fr_exporter.stats.layout import TIMING_FOLDER

_DEEPEST = 2000  # frames that are looked through for the script's
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3\.\d+t?/(?!site-packages|dist-packages)|^<frozen ")


def read_frames(frames: Sequence[Mapping[str, Any]]) -> tuple[Frame, ...]:
    return tuple(
        frame(str(own.get("name", "?")), str(own.get("filename", "?")), int(own.get("line", 0)), own.get("standard"))
        for own in shortened(frames[:_DEEPEST], _is_the_scripts)
        if TIMING_FOLDER not in str(own.get("filename"))
    )


def _is_the_scripts(own: Mapping[str, Any]) -> bool:
    file = str(own.get("filename", "?"))
    return not (is_installed(file) or own.get("standard", _STANDARD_LIBRARY.search(file)))


def frame(function: str, file: str, line: int, standard: object = None) -> Frame:
    """Builds a Frame. A probe says whether it is in the standard library, and otherwise the path must tell."""
    standard = _STANDARD_LIBRARY.search(file) if standard is None else standard
    return Frame(clean(function), clean(file, 256), line, bool(standard))
