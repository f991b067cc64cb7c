"""The waits that a rank's stack can show and the Flight Recorder cannot."""

from enum import Enum


class HiddenWait(Enum):
    TRANSFER = "transfer"
    TORCH_DISTRIBUTED = "torch_distributed"
    STORE = "store"
    STORE_OR_THE_LIKE = "store_or_the_like"
    HANDLE = "handle"
    THREAD = "thread"
    LOCK = "lock"
    RAY = "ray"
    BARRIER = "barrier"
    COMMUNICATOR = "communicator"
    WEIGHT_SYNC = "weight_sync"
    GPU = "gpu"


# Each completes "rank 5 ...". `call` is the function of torch.distributed that the rank is in.
WAIT_WORDS = {
    HiddenWait.TRANSFER: "waits in a send or receive, or a monitored barrier, which gloo does not record",
    HiddenWait.TORCH_DISTRIBUTED: "waits in {call}, which the recorder cannot see",
    HiddenWait.STORE: "waits in the store, which the recorder cannot see",
    HiddenWait.STORE_OR_THE_LIKE: "waits in the store or the like, which the recorder cannot see",
    HiddenWait.HANDLE: "waits on a handle or in the store, which the recorder cannot see",
    HiddenWait.THREAD: "waits for a thread that waits in torch.distributed",
    HiddenWait.LOCK: "waits for a lock, which another rank may hold",
    HiddenWait.RAY: "waits in Ray, which the recorder cannot see",
    HiddenWait.BARRIER: "waits for the other ranks in its framework's own barrier",
    HiddenWait.COMMUNICATOR: "waits in another library's communicator, which the recorder cannot see",
    HiddenWait.WEIGHT_SYNC: "waits inside a weight sync, which the recorder cannot see",
    HiddenWait.GPU: "waits for its GPU, which may be hung or in a communicator that the recorder cannot see",
}
