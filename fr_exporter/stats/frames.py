"""How a deep stack is shortened, by the probe and by the exporter alike."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Frame = TypeVar("Frame")

INNERMOST = 40
_NEAREST, _OUTERMOST = 16, 8  # of the script's frames beyond those
_CALLED = 12  # below the script's nearest frame: they say what it has called


def shortened(frames: Sequence[Frame], is_the_scripts: Callable[[Frame], bool]) -> list[Frame]:
    """`frames` are innermost first. Below a framework's many frames, it is the script's that a user looks for."""
    if len(frames) <= INNERMOST:
        return list(frames)
    own = list(filter(is_the_scripts, frames[INNERMOST:]))
    nearest = next((depth for depth, frame in enumerate(frames) if is_the_scripts(frame)), 0)
    called = frames[max(nearest - _CALLED, INNERMOST) : nearest]
    return [*frames[:INNERMOST], *called, *own[:_NEAREST], *own[_NEAREST:][-_OUTERMOST:]]


def is_installed(filename: str) -> bool:
    return "/site-packages/" in filename or "/dist-packages/" in filename
