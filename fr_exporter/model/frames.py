"""Picks the user's own line from a stack."""

import functools
import re

from fr_exporter.model.trace import Frame

_RUNTIME = re.compile(
    r"/torch/|/fr_exporter/probe/|/lib/python3\.\d+/(?!site-packages|dist-packages)|^<frozen |\.(cpp|cc|c|h|so)\b|^\?\?"
)
_INSTALLED = re.compile(r"/(?:site|dist)-packages/(\w+)")
_GENERATED = re.compile(r"^<|/bin/[\w-]+$|/torchinductor_")  # an entry point's stub, or compiled code
_TRAINING_LOOPS = frozenset({"train", "fit", "run", "main", "_inner_training_loop", "_fit_impl"})
_SITE_FRAMES = 4


@functools.lru_cache(maxsize=256)  # thousands of ranks have a few stacks between them
def own_frame(frames: tuple[Frame, ...]) -> Frame | None:
    """The script's innermost frame. If the script is an installed package, the innermost outside PyTorch and Python."""
    outside = [frame for frame in frames if not _is_runtime(frame)]
    script = (frame for frame in outside if not (package_of(frame) or _GENERATED.search(frame.file)))
    return next(script, next(iter(outside or frames), None))


def called_frames(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Those that the script's line has called, the outermost first."""
    own = own_frame(frames)
    return frames[: frames.index(own)][::-1] if own else ()


def call_site(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """The part of a stack that is shown as a line: the script's frame, and the first few that it has called."""
    own = own_frame(frames)
    return frames[: frames.index(own) + 1][-_SITE_FRAMES:] if own else ()


def package_of(frame: Frame) -> str:
    """Empty for a file that is not installed."""
    found = _INSTALLED.findall(frame.file)
    return found[-1] if found else ""


def pause_key(frames: tuple[Frame, ...]) -> str:
    """Two pauses with the same key are the same pause. It is the script's line, unless that runs a framework's whole
    loop, as `trainer.train()` does: every pause of the job is then at that line, so the framework's own is added."""
    library = [frame for frame in called_frames(frames) if not _is_runtime(frame)]
    in_a_loop = any(frame.function in _TRAINING_LOOPS for frame in library[:3])
    places = (own_frame(frames), library[-1] if in_a_loop else None)
    return " ".join(f"{frame.file}:{frame.line}" for frame in places if frame)


def _is_runtime(frame: Frame) -> bool:
    return frame.standard or bool(_RUNTIME.search(frame.file))
