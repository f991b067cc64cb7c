"""Stands in for a trainer on a GPU: the real probe, over a torch whose recorder says what the test last wrote."""

import pickle
import sys
import time
from datetime import timedelta
from pathlib import Path
from types import ModuleType, SimpleNamespace

from fr_exporter import probe

STATE = Path(sys.argv[1])
state = pickle.loads(STATE.read_bytes())
recorder = state["recorder"]


def dump(entries, frames, only_active):
    if entries:
        STATE.with_suffix(".sampled").touch()
    return pickle.dumps(state["recorder"].document(entries=entries), 2)


class Group:
    _device_types = ("cuda",)
    options = SimpleNamespace(_timeout=timedelta(seconds=600))

    def __init__(self, description):
        self.group_desc = description
        if state["uid"]:
            self.uid = recorder.ids[description]

    def rank(self):
        return recorder.rank

    def size(self):
        return len(recorder.groups[self.group_desc][1])

    def name(self):
        return recorder.backend

    def _get_backend(self, device):
        return self

    def _get_sequence_number_for_group(self):
        return state["recorder"].numbers[self.group_desc]["collective"]


groups = {Group(description): group for description, group in recorder.groups.items()}
torch, c10d = ModuleType("torch"), ModuleType("torch.distributed.distributed_c10d")
torch.__version__ = "2.13.0"
torch._C = SimpleNamespace(_distributed_c10d=SimpleNamespace(**{f"_dump_{recorder.backend}_trace": dump}))
c10d._update_default_pg = lambda group: None
c10d._world = SimpleNamespace(
    default_pg=next(iter(groups)),
    pg_map={group: (recorder.backend, SimpleNamespace(host="trainer-0", port=29500)) for group in groups},
    pg_names={group: name for group, (name, _) in groups.items()},
    pg_group_ranks={group: {rank: i for i, rank in enumerate(members)} for group, (_, members) in groups.items()},
)
sys.modules.update({"torch": torch, c10d.__name__: c10d})
probe.start()

scope = {"time": time}
exec(compile("def all_reduce(): time.sleep(600)", "/torch/distributed/distributed_c10d.py", "exec"), scope)
scope["run_backward"] = time.sleep
exec(compile("def backward(): run_backward(0.1)", "/torch/autograd/graph.py", "exec"), scope)
while True:
    if state["inside_a_call"]:
        scope["all_reduce"]()
    scope["backward"]()
    state = pickle.loads(STATE.read_bytes())
