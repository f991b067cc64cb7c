"""Who this rank is, and a label for its world that every pod arrives at by itself."""

import hashlib
import os
import sys
import threading
import time
import traceback
from collections import Counter
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.torch.recorders import Recorders

_ATTEMPT = ("FR_EXPORTER_ATTEMPT", "TORCHELASTIC_RESTART_COUNT")
_RUN = ("TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "SLURM_RESTART_COUNT")
_rendezvous_used: Counter[str] = Counter()


def describe(recorders: Recorders, group: Any, epoch: int) -> dict[str, Any]:
    """Call it on the thread that made the world."""
    rank, size = int(group.rank()), int(group.size())
    local = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or ""
    local_rank = int(local) if local.isdecimal() else None
    identity = {
        "epoch": epoch,
        "world": _label(recorders, group, size),
        "attempt": ".".join(filter(None, map(os.environ.get, _ATTEMPT)))[:64],
        "rank": rank,
        "size": size,
        "local_rank": local_rank,
        "dump_path": _dump_path(recorders, rank),
        "started": time.time(),
        "thread": str(threading.get_ident()),
        "torch": recorders.version,
    }
    with channel.guard("gpu_uuid"):
        identity["gpu_uuid"] = recorders.gpu_uuid(group, local_rank)
    return identity


def _label(recorders: Recorders, group: Any, size: int) -> str:
    place: object = (os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT"))
    with channel.guard("rendezvous"):
        store = recorders.store(group)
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


def _dump_path(recorders: Recorders, rank: int) -> str:
    """Read now, since a trainer can overwrite these variables in its own process."""
    names = ["TORCH_FR_DUMP_TEMP_FILE"] * recorders.at_least(2, 8) + ["TORCH_NCCL_DEBUG_INFO_TEMP_FILE"]
    prefix = next(filter(None, map(os.environ.get, names)), "")
    if prefix and os.environ.get("TORCH_FR_DUMP_DYNAMIC_FILE_NAME", "").lower() in ("1", "y", "yes", "t", "true"):
        return os.path.abspath(prefix)
    if not prefix and not recorders.at_least(2, 7):
        prefix = "/tmp/nccl_trace_rank_"
    elif not prefix:
        cache = (recorders.at_least(2, 11) and os.environ.get("XDG_CACHE_HOME")) or os.path.expanduser("~/.cache")
        prefix = f"{cache}/torch/{'comm_lib' if recorders.at_least(2, 9) else 'nccl'}_trace_rank_"
    return os.path.abspath(f"{prefix}{rank}")
