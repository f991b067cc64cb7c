"""What a stack says to a person: the user's line, and the library call below it."""

from typing import NamedTuple

from fr_exporter.model.frames import own_frame, package_of
from fr_exporter.model.outside import OutsideStack
from fr_exporter.model.trace import Frame

_NAMES = {
    "/torch/utils/data/": "a DataLoader",
    "/torch/distributed/checkpoint/": "a distributed checkpoint",
    "/torch/serialization.py": "torch.save or torch.load",
    "/torch/_inductor/": "torch.compile",
    "/torch/_dynamo/convert_frame.py": "torch.compile",
}


class LibraryCall(NamedTuple):
    what: str
    frame: Frame


def library_call(frames: tuple[Frame, ...]) -> LibraryCall | None:
    """What the user's line has called and is still in. Parts of PyTorch that everybody knows go by their names."""
    own = own_frame(frames)
    below = frames[: frames.index(own)] if own else ()
    for frame in reversed(below):
        if what := next((name for place, name in _NAMES.items() if place in frame.file), None):
            return LibraryCall(what, frame)
    if not below:
        return None
    # The innermost line of a library changes between looks, so name the call into it.
    entry = next((frame for frame in reversed(below) if package_of(frame) not in ("", "torch")), None)
    return LibraryCall(f"{package_of(entry)}'s {entry}", entry) if entry else LibraryCall(str(below[0]), below[0])


def below_own_frame(frames: tuple[Frame, ...]) -> str:
    """The clause that names the library call after the user's line."""
    call = library_call(frames)
    return f", in {call.what}" if call else ""


def from_outside(stack: OutsideStack | None) -> str:
    """The clause that gives a worker's stack, or says how to get one."""
    if stack is None:
        return ""
    if not stack.frames:
        whose = "its DataLoader worker" if stack.of_worker else "it"
        why = f" ({stack.problem})" if stack.problem else ""
        return f"; to see where {whose} is, run `{stack.command}` beside it{why}"
    if stack.of_worker:
        return f"; its worker (pid {stack.pid}) is in {own_frame(stack.frames)}{below_own_frame(stack.frames)}"
    return ""
