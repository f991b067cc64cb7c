"""What a source cannot see of a rank. Feeds state gaps, and `analysis/proof.py` says what follows from each."""

from enum import Enum


class Gap(Enum):
    """In the order in which they explain a doubt best."""

    RECORDER_OFF = "recorder_off"
    STOOD_DOWN = "stood_down"
    HELPER_PROCESS = "helper_process"
    ENDING = "ending"
    STACK_UNREAD = "stack_unread"
    STACK_UNREADABLE = "stack_unreadable"
    GRAPH_REPLAY = "graph_replay"
    UNCLEAR_TRANSFER = "unclear_transfer"
    UNRECORDED_TRANSFER = "unrecorded_transfer"
    POLLED_TRANSFER = "polled_transfer"
    BLIND_TO_BATCHES = "blind_to_batches"
    UNLOGGED_GROUP = "unlogged_group"
    UNRECORDED_FINISH = "unrecorded_finish"
    SHARED_NUMBERS = "shared_numbers"
    FILE_TIME_LOST = "file_time_lost"
    UNKNOWN = "unknown"


GAP_WORDS = {
    Gap.RECORDER_OFF: "its recorder is off",
    Gap.STOOD_DOWN: "its probe has stood down",
    Gap.HELPER_PROCESS: "is a trainer's helper process, and may be waiting for that trainer",
    Gap.ENDING: "its process is ending",
    Gap.STACK_UNREAD: "its stack has not been read yet",
    Gap.STACK_UNREADABLE: "its stack could not be read: it may hold the GIL",
    Gap.GRAPH_REPLAY: "may be waiting for its GPU, which replays collectives that the recorder cannot see",
    Gap.UNCLEAR_TRANSFER: "its dump leaves open whether a send or receive has finished",
    Gap.UNRECORDED_TRANSFER: "it sends or receives on gloo, and nothing here can show a wait in that",
    Gap.POLLED_TRANSFER: "may be waiting on a send or receive that the control plane cannot see",
    Gap.BLIND_TO_BATCHES: "this release of torch does not record when a batch of sends and receives ends, as 2.16 does",
    Gap.UNLOGGED_GROUP: "it is behind, but may be waiting in a group that the log does not show",
    Gap.UNRECORDED_FINISH: "it is behind, but its recorder does not record whether its last call finished",
    Gap.SHARED_NUMBERS: "its group numbers the calls of gloo and NCCL together, so they may differ by right",
    Gap.FILE_TIME_LOST: "its file's time is lost, so its dump does not show how long it stood still",
    Gap.UNKNOWN: "its sidecar reports something that this hub does not know: upgrade the hub",
}
