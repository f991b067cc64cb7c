from enum import Enum


class HiddenWait(Enum):
    """Why a rank may be waiting where the recorder cannot see. Such a rank is never blamed for standing still."""

    TRANSFER = "transfer"
    TORCH_DISTRIBUTED = "torch_distributed"
    STORE = "store"
    STORE_OR_THE_LIKE = "store_or_the_like"
    HANDLE = "handle"
    THREAD = "thread"
    RAY = "ray"
    WEIGHT_SYNC = "weight_sync"
    GRAPH_REPLAY = "graph_replay"
    GPU = "gpu"
    HELPER_PROCESS = "helper_process"
    POLLED_TRANSFER = "polled_transfer"
    UNCLEAR_TRANSFER = "unclear_transfer"
    STACK_UNREAD = "stack_unread"
    STACK_UNREADABLE = "stack_unreadable"
    RECORDER_OFF = "recorder_off"
    STOOD_DOWN = "stood_down"
    ENDING = "ending"
    UNLOGGED_GROUP = "unlogged_group"
    UNRECORDED_FINISH = "unrecorded_finish"


# `call` is the function of torch.distributed that the rank is in.
REASONS = {
    HiddenWait.TRANSFER: "waits in a send or receive, or a monitored barrier, which gloo does not record",
    HiddenWait.TORCH_DISTRIBUTED: "waits in {call}, which the recorder cannot see",
    HiddenWait.STORE: "waits in the store, which the recorder cannot see",
    HiddenWait.STORE_OR_THE_LIKE: "waits in the store or the like, which the recorder cannot see",
    HiddenWait.HANDLE: "waits on a handle or in the store, which the recorder cannot see",
    HiddenWait.THREAD: "waits for a thread that waits in torch.distributed",
    HiddenWait.RAY: "waits in Ray, which the recorder cannot see",
    HiddenWait.WEIGHT_SYNC: "waits inside a weight sync, which the recorder cannot see",
    HiddenWait.GRAPH_REPLAY: "may be waiting for its GPU, which replays collectives that the recorder cannot see",
    HiddenWait.GPU: "waits for its GPU, which may be hung or in a communicator that the recorder cannot see",
    HiddenWait.HELPER_PROCESS: "is a trainer's helper process, and may be waiting for that trainer",
    HiddenWait.POLLED_TRANSFER: "may be waiting on a send or receive that the control plane cannot see",
    HiddenWait.UNCLEAR_TRANSFER: "its dump leaves open whether a send or receive has finished",
    HiddenWait.STACK_UNREAD: "its stack has not been read yet",
    HiddenWait.STACK_UNREADABLE: "its stack could not be read: it may hold the GIL",
    HiddenWait.RECORDER_OFF: "its recorder is off",
    HiddenWait.STOOD_DOWN: "its probe has stood down",
    HiddenWait.ENDING: "its process is ending",
    HiddenWait.UNLOGGED_GROUP: "it is behind, but may be waiting in a group that the log does not show",
    HiddenWait.UNRECORDED_FINISH: "it is behind, but torchcomms does not record whether its last call finished",
}
