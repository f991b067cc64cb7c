"""What a stack says to a person: the user's line, and the library call below it."""

import re
from typing import NamedTuple

from fr_exporter.model.frames import called_frames, own_frame, package_of
from fr_exporter.model.outside import OutsideStack
from fr_exporter.model.rank import Rank
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Cause, Doubt, Mismatch, Reason

_NAMES = {
    "/torch/utils/data/": "a DataLoader",
    "/torch/distributed/checkpoint/": "a distributed checkpoint",
    "/torch/serialization.py": "torch.save or torch.load",
    "/torch/_inductor/": "torch.compile",
    "/torch/_dynamo/convert_frame.py": "torch.compile",
}
# Parts of a framework's loop. They say more than the `train()` that has called them.
_PHASES = frozenset({"evaluate", "predict", "generate", "_save_checkpoint", "save_checkpoint", "save_model"})
_WRAPPER = re.compile(r"wrap|^_?(inner|fn|call_impl|decorate_context|new_forward)$|^<")
_MODULE = re.compile(r"/(torch)/|(?:^<frozen |/lib/python3\.\d+/)(\w+)")


class LibraryCall(NamedTuple):
    what: str
    frame: Frame


def library_call(frames: tuple[Frame, ...]) -> LibraryCall | None:
    """What the user's line has called and is still in. It has no line number, which would change between looks."""
    called = called_frames(frames)
    for frame in called:
        if what := next((name for place, name in _NAMES.items() if place in frame.file), None):
            return LibraryCall(what, frame)
        if frame.function in _PHASES and package_of(frame):
            return _call_of(frame)
    entry = next((frame for frame in called if not _is_a_wrapper(frame)), None)
    return _call_of(entry) if entry else None


def _is_a_wrapper(frame: Frame) -> bool:
    return bool(_WRAPPER.search(frame.function)) or "/fr_exporter/probe/" in frame.file


def _call_of(frame: Frame) -> LibraryCall:
    module = _MODULE.search(frame.file)
    package = package_of(frame) or (
        module[1] or module[2] if module else frame.file.rpartition("/")[2].removesuffix(".py")
    )
    return LibraryCall(f"{frame.function}() of {package}", frame)


def own_line(frames: tuple[Frame, ...]) -> str:
    """The user's line with the library call beside it, or nothing for an empty stack."""
    return f"{own_frame(frames)}{below_own_frame(frames)}" if frames else ""


def below_own_frame(frames: tuple[Frame, ...]) -> str:
    """The clause that names the library call after the user's line."""
    call = library_call(frames)
    return f", in {call.what}" if call else ""


def suspects_stack(job: WorldStatus, doubt: Doubt, number: int) -> tuple[Frame, ...]:
    """The stack to quote for a suspect."""
    rank = job.world.ranks.get(number)
    return (disputed_call(job, doubt, rank) or rank.stack or rank.last_call) if rank else ()


def disputed_call(job: WorldStatus, doubt: Doubt, rank: Rank) -> tuple[Frame, ...]:
    """Where a rank in a tie made its side's call: that of the mismatch, or else the first that it has not finished."""
    if doubt.code is not Reason.TIE:
        return ()
    if mismatch := tied_mismatch(job, doubt):
        return rank.call_site(mismatch.group, mismatch.sequence)
    heads = sorted((head.called_at or 0.0, label, head.sequence) for label, head in rank.pending.items())
    return rank.call_site(*heads[0][1:]) if heads else ()


def tied_mismatch(job: WorldStatus, doubt: Doubt) -> Mismatch | None:
    tied = (mismatch for mismatch in job.verdict.mismatches if doubt.cause is Cause.MISMATCH and not mismatch.majority)
    return next((mismatch for mismatch in tied if any(doubt.ranks[0] in ranks for _, ranks in mismatch.sides)), None)


def from_outside(stack: OutsideStack | None) -> str:
    """The clause that gives a worker's stack, or says how to get one."""
    if stack is None:
        return ""
    if not stack.frames:
        whose = "its DataLoader worker" if stack.of_worker else "it"
        why = f" ({stack.problem})" if stack.problem else ""
        return f"; to see where {whose} is, run `{stack.command}` beside it{why}"
    if stack.of_worker:
        return f"; its worker (pid {stack.pid}) is in {own_line(stack.of_the_work)}"
    return ""
