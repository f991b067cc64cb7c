"""Picks the user's own line from a stack."""

import functools
import re

from fr_exporter.model.trace import Frame

_RUNTIME = re.compile(
    r"/torch/|/fr_exporter/probe/|/lib/python3\.\d+/(?!site-packages|dist-packages)|^<frozen |\.(cpp|cc|c|h|so)\b|^\?\?"
)
_INSTALLED = re.compile(r"/(?:site|dist)-packages/(\w+)")
_GENERATED = re.compile(r"^<|/bin/[\w-]+$|/torchinductor_")  # an entry point's stub, or compiled code


@functools.lru_cache(maxsize=256)  # thousands of ranks have a few stacks between them
def own_frame(frames: tuple[Frame, ...]) -> Frame | None:
    """The script's innermost frame. If the script is an installed package, the innermost outside PyTorch and Python."""
    outside = [frame for frame in frames if not (frame.standard or _RUNTIME.search(frame.file))]
    script = (frame for frame in outside if not (package_of(frame) or _GENERATED.search(frame.file)))
    return next(script, next(iter(outside or frames), None))


def package_of(frame: Frame) -> str:
    """Empty for a file that is not installed."""
    found = _INSTALLED.findall(frame.file)
    return found[-1] if found else ""
