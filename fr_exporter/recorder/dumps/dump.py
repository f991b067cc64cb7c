"""Reads the stack frames of dumps, snapshots and stats files."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fr_exporter.model.dump import Dump as Dump
from fr_exporter.model.text import clean
from fr_exporter.model.trace import Frame
from fr_exporter.stats.layout import TIMING_FOLDER

MAX_FRAMES = 48
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3\.\d+t?/(?!site-packages|dist-packages)|^<frozen ")


def read_frames(frames: Sequence[Mapping[str, Any]]) -> tuple[Frame, ...]:
    return tuple(
        frame(str(own.get("name", "?")), str(own.get("filename", "?")), int(own.get("line", 0)), own.get("standard"))
        for own in frames[:MAX_FRAMES]
        if TIMING_FOLDER not in str(own.get("filename"))
    )


def frame(function: str, file: str, line: int, standard: object = None) -> Frame:
    """A probe says which frames are in the standard library. Otherwise the path must tell."""
    standard = _STANDARD_LIBRARY.search(file) if standard is None else standard
    return Frame(clean(function), clean(file, 256), line, bool(standard))
