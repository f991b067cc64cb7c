import pytest

from fr_exporter.model.rank import Rank
from fr_exporter.model.sight import Sight
from fr_exporter.model.trace import Frame
from fr_exporter.recorder.frames import frame
from fr_exporter.recorder.live.stacks import hidden_wait, stack_gaps

SITE = "/opt/conda/lib/python3.11/site-packages"
LIB = "/opt/conda/lib/python3.11"
C10D = f"{SITE}/torch/distributed/distributed_c10d.py"
TRAIN = ("step", "/workspace/train.py")
FUTURE = [("wait", f"{LIB}/threading.py"), ("result", f"{LIB}/concurrent/futures/_base.py")]
LOADER = [
    ("wait", f"{LIB}/threading.py"),
    ("get", f"{LIB}/queue.py"),
    ("_try_get_data", f"{SITE}/torch/utils/data/dataloader.py"),
]


def reason(frames, names=(), helpers=(), partial=False, background_waits=False):
    stack = [frame(function, file, 1) for function, file in [*frames, TRAIN]]
    wait = hidden_wait(stack, names, [Frame(name, C10D, 1) for name in helpers], background_waits=background_waits)
    gaps = stack_gaps(stack, names, replays=partial)
    rank = Rank(0, 0, 0, hidden_wait=wait, gaps=gaps, stack=tuple(stack), sight=Sight.at(0))
    return " ".join(map(rank.describe, rank.blind_spots))


@pytest.mark.parametrize(
    ("frames", "options", "words"),
    [
        ([("recv", C10D)], {}, "send or receive"),
        ([("_new_process_group_helper", C10D), ("new_group", C10D)], {}, "new_group"),
        ([("monitored_barrier", C10D)], {}, "monitored barrier"),
        ([], {"names": ["request", ".wait"]}, "handle"),
        ([], {"names": ["kv", ".get", "key"]}, "store"),
        ([("get_objects", f"{SITE}/ray/_private/worker.py")], {}, "Ray"),
        ([("acquire", f"{SITE}/filelock/_core/_lock.py")], {"names": ["time", ".sleep"]}, "lock"),
        ([], {"names": ["fcntl", ".flock"]}, "lock"),
        ([("wait", f"{SITE}/torch/utils/file_baton.py")], {"names": ["time", ".sleep"]}, "lock"),
        ([("dispatch", f"{SITE}/deep_ep/buffer.py")], {}, "communicator"),
        ([("broadcast", f"{SITE}/vllm/distributed/device_communicators/pynccl.py")], {}, "communicator"),
        ([("get", f"{SITE}/ray/_private/worker.py"), ("barrier", f"{SITE}/ray/train/collective/c.py")], {}, "barrier"),
        ([("spin", "/src/vllm/utils.py"), ("get", "/src/vllm/device_communicators/shm.py")], {}, "communicator"),
        (FUTURE, {"helpers": ["recv"]}, "send or receive"),
        (LOADER, {"helpers": ["recv"]}, "send or receive"),
        (FUTURE, {"background_waits": True}, "thread"),
        ([], {"names": ["loss", ".item"], "partial": True}, "GPU"),
    ],
)
def test_waits_that_the_recorder_cannot_see(frames, options, words):
    assert words in reason(frames, **options)


@pytest.mark.parametrize(
    ("frames", "options"),
    [
        ([], {"names": ["time", ".sleep", "wait"], "partial": True}),
        ([], {"names": ["time", ".sleep", "config", ".get"]}),
        ([], {"names": ["loss", ".item"]}),
        (LOADER, {"background_waits": True, "helpers": ["gather"], "partial": True}),
        (FUTURE, {}),
        ([("_write_files", f"{SITE}/torch/distributed/checkpoint/filesystem.py")], {}),
        ([("recv", f"{LIB}/ssl.py")], {}),
        ([("fetch", "/workspace/data.py"), ("run_command_line", f"{SITE}/mpi4py/run.py")], {}),
    ],
)
def test_a_ranks_own_work_is_no_excuse(frames, options):
    assert reason(frames, **options) == ""
