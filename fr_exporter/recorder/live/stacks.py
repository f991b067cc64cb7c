"""Tells from a rank's stack whether it waits where the recorder cannot see."""

import re
from collections.abc import Sequence

from fr_exporter.model.frames import own_frame, package_of
from fr_exporter.model.gap import Gap
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.trace import Frame

_TRANSFERS = {"send", "recv", "isend", "irecv", "batch_isend_irecv", "monitored_barrier"}
_STORE_CALLS = {".get", ".multi_get", ".queue_pop"}
_LOCK_CALLS = {".flock", "flock", ".lockf", "lockf", ".acquire"}
_SLEEPS = {".sleep", "sleep"}
_READS = {".read", ".readline", ".readinto", ".recv", ".recv_into"}
_READS_THE_GPU = {".item", ".tolist", ".cpu", ".synchronize", "._cuda_synchronize", "._accelerator_synchronizeDevice"}
# Much of torch.distributed, such as FSDP and checkpointing, does work of the rank's own. These parts only wait.
_WAITING_MODULES = re.compile(r"torch/distributed/(distributed_c10d|rendezvous|elastic/utils/store|rpc/\w+)\.py$")
_THREADING = re.compile(r"/(threading|concurrent/futures/_base)\.py$")
_INPUT_AND_OUTPUT = re.compile(
    r"/(queues?|connection|selectors|socket|ssl|subprocess|shutil|pathlib|\w*zip\w*|tarfile)\b"
)

# Libraries in which a rank waits for another process. Each pattern is matched against "FILE FUNCTION".
_LIBRARY_WAITS = {
    HiddenWait.BARRIER: re.compile(
        r"/ray/train/.* (barrier|broadcast_from_rank_zero"
        r"|_sync_checkpoint_dir_name_across_ranks|_report_training_result|_wait_then_report)$"
    ),
    HiddenWait.WEIGHT_SYNC: re.compile(r"/fr_exporter/probe/sources/sync_\w+\.py "),
    HiddenWait.RAY: re.compile(
        r"/ray/(_private/worker|util/queue|util/collective/\w+)\.py "
        r"(get|wait|get_objects|allreduce|broadcast|barrier|send|recv)$"
    ),
    HiddenWait.LOCK: re.compile(
        r"/(filelock|portalocker|fasteners|lockfile)/.* _?(acquire|lock|__enter__)$"
        r"|/torch/utils/file_baton\.py wait$|/multiprocessing/synchronize\.py (wait|wait_for|__enter__)$"
    ),
    HiddenWait.COMMUNICATOR: re.compile(
        r"/(deep_ep|pplx_kernels|nvshmem|mpi4py|horovod|torchcomms|nixl|cupyx/distributed|device_communicators)/"
        r"|/torchft/(manager|process_group|futures)\.py |/vllm/distributed/utils\.py "
    ),
}
_LIBRARY_DEPTH = 8  # frames from the innermost; further out, a library only runs the script's own code


def hidden_wait(
    frames: Sequence[Frame], names: Sequence[str], helpers: Sequence[Frame] = (), *, background_waits: bool
) -> HiddenWait | None:
    """`frames` are innermost first. `names` are those on the innermost line: a call into C++ has no frame."""
    if not frames:
        return None
    inner = frames[0]
    in_c10d = [frame.function for frame in frames[:4] if _WAITING_MODULES.search(frame.file)]
    if _TRANSFERS.intersection(in_c10d) or inner.function == "_wait_batch_p2p":
        return HiddenWait.TRANSFER
    if in_c10d:
        return HiddenWait.TORCH_DISTRIBUTED
    places = [f"{frame.file} {frame.function}" for frame in _without_callers_of_the_script(frames[:_LIBRARY_DEPTH])]
    for wait, pattern in _LIBRARY_WAITS.items():
        if any(map(pattern.search, places)):
            return wait
    if _THREADING.search(inner.file):
        if _TRANSFERS.intersection(helper.function for helper in helpers):
            return HiddenWait.TRANSFER
        return HiddenWait.THREAD if (background_waits or helpers) and not _on_a_queue(frames) else None
    if not inner.standard and _SLEEPS.isdisjoint(names):
        if _LOCK_CALLS.intersection(names):
            return HiddenWait.LOCK
        if _STORE_CALLS.intersection(names):  # a `get` that blocks with no Python frame under it is no dict's
            return HiddenWait.STORE_OR_THE_LIKE
    if ".wait" in names and not inner.file.endswith(("/subprocess.py", "/connection.py", "/selectors.py")):
        return HiddenWait.HANDLE
    return None


def _without_callers_of_the_script(frames: Sequence[Frame]) -> Sequence[Frame]:
    """An installed library that has called the script's code, as a launcher does, is not what the rank waits in."""
    own = own_frame(tuple(frames))
    if own is None or own.standard or package_of(own):
        return frames
    depth = frames.index(own)
    return [*frames[:depth], *(frame for frame in frames[depth:] if package_of(frame) in ("", "fr_exporter"))]


def stack_gaps(frames: Sequence[Frame], names: Sequence[str], *, replays: bool) -> frozenset[Gap]:
    if not frames:
        return frozenset({Gap.STACK_UNREADABLE})
    if any(frame.function == "_checkpointing_subprocess" for frame in frames):  # dcp.async_save's child
        return frozenset({Gap.HELPER_PROCESS})
    # Nearly any line can wait for the GPU, except one that sleeps or is in Python's own library.
    return frozenset({Gap.GRAPH_REPLAY} if replays and _SLEEPS.isdisjoint(names) and not frames[0].standard else ())


def asks_the_gpu(frames: Sequence[Frame], names: Sequence[str]) -> bool:
    """Whether the line needs a result from the GPU, or waits for a stream."""
    own_line = bool(frames) and not frames[0].standard
    return own_line and _SLEEPS.isdisjoint(names) and not _READS_THE_GPU.isdisjoint(names)


def in_host_call(frames: Sequence[Frame], names: Sequence[str]) -> bool:
    """The line sleeps, reads, or waits on a queue, so it is not blocked in a collective."""
    if frames and frames[0].standard:
        return bool(_INPUT_AND_OUTPUT.search(frames[0].file)) or _on_a_queue(frames)
    return not (_SLEEPS | _READS).isdisjoint(names) and _READS_THE_GPU.isdisjoint(names)


def _on_a_queue(frames: Sequence[Frame]) -> bool:
    return any(frame.file.endswith(("/queue.py", "/queues.py")) for frame in frames[:3])
