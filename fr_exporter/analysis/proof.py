"""What it takes to blame a rank, and to know that it is blocked. Without the proof, a culprit is only a suspect."""

import functools
import re

from fr_exporter.model.gap import Gap
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Rank
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Cause, Culprit, Doubt, Kind, Reason

_CPU = frozenset({Cause.ABSENT})
# What the rank waits for may have a kernel on its stream as well, as an inference engine's communicator does.
_CPU_AND_GPU = frozenset({Cause.ABSENT, Cause.FROZEN})
_NOTHING = frozenset[Cause]()

# The causes that each hidden wait and each gap turns into suspicion.
WEAKENS: dict[HiddenWait | Gap, frozenset[Cause]] = {
    **dict.fromkeys(HiddenWait, _CPU_AND_GPU),
    **dict.fromkeys(Gap, _CPU),
    # Behind a hung GPU the launch queue fills, and the CPU then blocks in just these places.
    HiddenWait.GPU: _CPU,
    HiddenWait.TORCH_DISTRIBUTED: _CPU,
    HiddenWait.TRANSFER: _CPU,
    HiddenWait.THREAD: _CPU,
    # These calls can keep the GIL while they wait.
    HiddenWait.WEIGHT_SYNC: _CPU_AND_GPU | {Cause.UNRESPONSIVE},
    HiddenWait.COMMUNICATOR: _CPU_AND_GPU | {Cause.UNRESPONSIVE},
    Gap.SHARED_NUMBERS: frozenset({Cause.MISMATCH}),
    Gap.UNKNOWN: frozenset(Cause),
    Gap.BLIND_TO_BATCHES: _NOTHING,  # `implied_waits.py` takes such a rank to wait if its GPU has stopped
    Gap.FILE_TIME_LOST: _NOTHING,  # it rules out only `healthy` and a timeout
}

_SLOW_WORK = {
    Kind.CHECKPOINT: re.compile(
        r"/torch/distributed/checkpoint/|/torch/serialization\.py _?(legacy_)?save$|/safetensors/\w+\.py save"
        r"| (_?save_checkpoint|save_pretrained|save_model|save_state|_upload_checkpoint)$"
        r"| on_save(_checkpoint)?$"  # Trainer's and Lightning's hooks
    ),
    Kind.COMPILE: re.compile(
        r"/torch/_dynamo/(convert_frame|output_graph|symbolic_convert)\.py |/torch/utils/cpp_extension\.py "
        r"|/torch/_inductor/(compile_fx|async_compile|codecache|graph|select_algorithm)\.py "
        r"|/triton/(compiler/\w+\.py |runtime/autotuner\.py _bench)|/triton_heuristics\.py (autotune|precompile)"
    ),
}
# Waits that end only when the rank's own call does, and waits that have nothing to do with it. The rest may be either.
_FOR_ITS_CALL = frozenset({HiddenWait.TORCH_DISTRIBUTED, HiddenWait.TRANSFER, HiddenWait.HANDLE, HiddenWait.GPU})
_FOR_SOMETHING_ELSE = frozenset({HiddenWait.LOCK, HiddenWait.STORE_OR_THE_LIKE})
_AWAITS_A_THREAD = re.compile(r"/concurrent/futures/_base\.py (result|wait|as_completed)$|/threading\.py join$")
_MAY_HIDE_A_CALL = re.compile(r"/torch/|/threading\.py$")
_BLOCKS_WITHOUT_A_FRAME = re.compile(r"/torch/(autograd|distributed|nn/parallel)/|/torch/_ops\.py$")


def blind_spot(rank: Rank, cause: Cause) -> HiddenWait | Gap | None:
    """What keeps the rank from being a culprit with this cause."""
    return next((spot for spot in rank.blind_spots if cause in WEAKENS[spot]), None)


def may_wait_unrecorded(rank: Rank) -> bool:
    return blind_spot(rank, Cause.ABSENT) is not None


def proved(finding: Culprit | Doubt, rank: Rank | None) -> Culprit | Doubt:
    """The finding, or a doubt in its place. A process that has exited or is stopped waits for nobody."""
    if not isinstance(finding, Culprit) or rank is None or is_stopped(rank):
        return finding
    spot = None if finding.cause is Cause.ABSENT and rank.end else blind_spot(rank, finding.cause)
    return finding if spot is None else doubt_about(rank, spot)


def doubt_about(rank: Rank, spot: HiddenWait | Gap) -> Doubt:
    return Doubt((rank.rank,), Reason.GAP if isinstance(spot, Gap) else Reason.HIDDEN_WAIT, rank.describe(spot))


def is_stopped(rank: Rank) -> bool:
    return rank.probe is not None and rank.probe.usage is not None and rank.probe.usage.state == "stopped"


def slow_work(rank: Rank) -> Kind | None:
    """Work that takes minutes by right, and that ending the job would lose."""
    if rank.end or Gap.HELPER_PROCESS in rank.gaps:
        return None
    return _slow_work(rank.stack) or (Kind.SHUTDOWN if rank.handles_sigterm else None)


@functools.lru_cache(maxsize=256)  # thousands of ranks have a few stacks between them
def _slow_work(stack: tuple[Frame, ...]) -> Kind | None:
    places = [f"{frame.file} {frame.function}" for frame in stack]
    return next((kind for kind, pattern in _SLOW_WORK.items() if any(map(pattern.search, places))), None)


def awaits_own_thread(rank: Rank) -> bool:
    """It waits for a thread or a future, whose work is out of sight and may be a checkpoint."""
    return not rank.end and any(_AWAITS_A_THREAD.search(f"{f.file} {f.function}") for f in rank.stack[:3])


def is_elsewhere(rank: Rank) -> bool:
    """Its stack shows that it is not blocked in what it has left unfinished, which it called asynchronously."""
    if rank.hidden_wait not in (None, HiddenWait.GPU, *_FOR_SOMETHING_ELSE):
        return False
    if rank.in_host_call:
        return True
    on_device = {group.label for group in rank.groups if group.on_device}
    if not rank.stack or rank.transfers or not on_device.isdisjoint(rank.pending) or (on_device and rank.busy):
        return False  # nearly any line can wait for a GPU
    # A wait for a call on the host shows in the line's names, which only a probe's own reading of the stack has.
    named = rank.probe is not None and rank.probe.outside is None
    if named and not _MAY_HIDE_A_CALL.search(rank.stack[0].file):
        return True
    return slow_work(rank) is not None and not _is_in_torch(rank)


def is_blocked(rank: Rank) -> bool:
    """It makes no further call until what it has called finishes. A source without stacks shows timeouts alone."""
    if rank.end or (not rank.stack and not rank.gaps & {Gap.STACK_UNREAD, Gap.STACK_UNREADABLE}):
        return True
    in_the_call = rank.hidden_wait in _FOR_ITS_CALL if rank.hidden_wait else _is_in_torch(rank)
    # A rank at work passes through such places too, so it must have spent the later half of its wait in this one.
    changed_after = max(rank.still_since, rank.gpu.since if rank.gpu else 0.0)
    return in_the_call and 2 * changed_after <= rank.idle_seconds and not is_elsewhere(rank)


def _is_in_torch(rank: Rank) -> bool:
    """DDP's backward pass and functional collectives wait in C++."""
    return bool(rank.stack and _BLOCKS_WITHOUT_A_FRAME.search(rank.stack[0].file))
