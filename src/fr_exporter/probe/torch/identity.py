"""Who this rank is, and a label for its world that every pod arrives at by itself."""

import hashlib
import os
import sys
import threading
import time
import traceback
from collections import Counter
from typing import Any

from fr_exporter import torch_settings
from fr_exporter.probe.channel import channel

_ATTEMPT = ("FR_EXPORTER_ATTEMPT", "TORCHELASTIC_RESTART_COUNT")
_RUN = ("TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "SLURM_RESTART_COUNT")
_rendezvous_used: Counter[str] = Counter()


def describe(c10d: Any, group: Any, epoch: int) -> dict[str, Any]:
    """Call it on the thread that made the world."""
    torch = sys.modules["torch"]
    rank, size = int(group.rank()), int(group.size())
    local = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or ""
    local_rank = int(local) if local.isdecimal() else None
    identity = {
        "epoch": epoch,
        "world": _label(c10d, group, size),
        "attempt": ".".join(filter(None, map(os.environ.get, _ATTEMPT)))[:64],
        "rank": rank,
        "size": size,
        "local_rank": local_rank,
        # Read now, since a trainer can overwrite the variables in its own process.
        "dump_path": torch_settings.dump_path(os.environ, torch_settings.release(torch.__version__), rank),
        "started": time.time(),
        "thread": str(threading.get_ident()),
        "torch": str(torch.__version__),
    }
    with channel.guard("gpu_uuid"):
        identity["gpu_uuid"] = _gpu_uuid(torch, group, local_rank)
    return identity


def _label(c10d: Any, group: Any, size: int) -> str:
    place: object = (os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT"))
    with channel.guard("rendezvous"):
        store = c10d._world.pg_map[group][1]
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        place = (store.host, str(store.port)) if hasattr(store, "port") else getattr(store, "path", place)
    if size == 1:
        place = (place, os.uname().nodename, os.getpid())
    # The child of an asynchronous checkpoint can share its trainer's store, as well as its rank and size.
    callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
    key = repr(
        (place, size, [os.environ.get(name, "") for name in _ATTEMPT + _RUN], "_checkpointing_subprocess" in callers)
    )
    _rendezvous_used[key] += 1
    return hashlib.blake2s(f"{key}{_rendezvous_used[key]}".encode(), digest_size=4).hexdigest()


def _gpu_uuid(torch: Any, group: Any, local_rank: int | None) -> str:
    """Only where CUDA is already initialised and the device is beyond doubt. The current one is per thread."""
    cuda = getattr(torch, "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return ""
    bound = getattr(group, "bound_device_id", None)
    index = cuda.current_device() if bound is None else bound.index
    if bound is None and index != local_rank and cuda.device_count() > 1:
        return ""
    uuid = str(getattr(cuda.get_device_properties(index), "uuid", ""))
    return uuid and f"GPU-{uuid}"  # as DCGM spells it
