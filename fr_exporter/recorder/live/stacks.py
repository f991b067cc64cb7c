"""Tells from a rank's stack whether it waits where the recorder cannot see."""

import re
from collections.abc import Sequence

from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.trace import Frame

_TRANSFERS = {"send", "recv", "isend", "irecv", "batch_isend_irecv", "monitored_barrier"}
_STORE_CALLS = {".get", ".multi_get", ".queue_pop"}
# Much of torch.distributed, such as FSDP and checkpointing, does work of the rank's own. These parts only wait.
_WAITING_MODULES = re.compile(r"torch/distributed/(distributed_c10d|rendezvous|elastic/utils/store|rpc/\w+)\.py$")
_RAY = re.compile(r"/ray/(_private/worker|util/queue|util/collective/\w+)\.py$")
_RAY_WAITS = {"get", "wait", "get_objects", "allreduce", "broadcast", "barrier", "send", "recv"}
_READS_THE_GPU = {".item", ".tolist", ".cpu", ".synchronize", "._cuda_synchronize", "._accelerator_synchronizeDevice"}
_THREADING = re.compile(r"/(threading|concurrent/futures/_base)\.py$")


def hidden_wait(
    frames: Sequence[Frame],
    names: Sequence[str],
    helpers: Sequence[Frame] = (),
    *,
    partial: bool,
    background_waits: bool,
) -> HiddenWait | None:
    """`frames` are innermost first. `names` are those on the innermost line: a call into C++ has no frame."""
    if not frames:
        return HiddenWait.STACK_UNREADABLE
    if any(frame.function == "_checkpointing_subprocess" for frame in frames):  # dcp.async_save's child
        return HiddenWait.HELPER_PROCESS
    inner = frames[0]
    in_c10d = [frame.function for frame in frames[:4] if _WAITING_MODULES.search(frame.file)]
    if _TRANSFERS.intersection(in_c10d) or inner.function == "_wait_batch_p2p":
        return HiddenWait.TRANSFER
    if in_c10d:
        return HiddenWait.TORCH_DISTRIBUTED
    if any(_RAY.search(frame.file) and frame.function in _RAY_WAITS for frame in frames[:6]):
        return HiddenWait.RAY
    if _THREADING.search(inner.file):
        if _TRANSFERS.intersection(helper.function for helper in helpers):
            return HiddenWait.TRANSFER
        on_a_queue = any(frame.file.endswith(("/queue.py", "/queues.py")) for frame in frames[:3])
        waits = (background_waits or helpers) and not on_a_queue
        return HiddenWait.THREAD if waits else None
    sleeps = bool({".sleep", "sleep"}.intersection(names))
    # A `get` that blocks with no Python frame under it is no dict's.
    if _STORE_CALLS.intersection(names) and not sleeps and not inner.standard:
        return HiddenWait.STORE_OR_THE_LIKE
    if ".wait" in names and not inner.file.endswith(("/subprocess.py", "/connection.py", "/selectors.py")):
        return HiddenWait.HANDLE
    # Nearly any line can wait for the GPU, except one that sleeps or is in Python's own library.
    if partial and not (sleeps or inner.standard):
        return HiddenWait.GRAPH_REPLAY
    return None


def asks_the_gpu(frames: Sequence[Frame], names: Sequence[str]) -> bool:
    """The line needs a result of the GPU's, or waits for a stream."""
    sleeps = bool({".sleep", "sleep"}.intersection(names))
    return bool(frames) and not frames[0].standard and not sleeps and not _READS_THE_GPU.isdisjoint(names)
