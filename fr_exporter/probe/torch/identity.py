"""Describes a rank: its number, its world, its GPU and its dump path."""

import os
import sys
import threading
import time
from typing import Any

from fr_exporter import torch_settings
from fr_exporter.probe.channel import channel
from fr_exporter.probe.torch.cuda import uuid_of


def describe(group: Any, epoch: int) -> dict[str, Any]:
    """The rank's identity. Call it on the thread that made the world."""
    torch = sys.modules["torch"]
    rank, size = int(group.rank()), int(group.size())
    local = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or ""
    local_rank = int(local) if local.isdecimal() else None
    identity = {
        "epoch": epoch,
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


def _gpu_uuid(torch: Any, group: Any, local_rank: int | None) -> str:
    """The GPU's UUID, if CUDA is initialised and the device is beyond doubt. The current device is per thread."""
    cuda = getattr(torch, "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return ""
    bound = getattr(group, "bound_device_id", None)
    index = cuda.current_device() if bound is None else bound.index
    if bound is None and index != local_rank and cuda.device_count() > 1:
        return ""
    return uuid_of(index)
