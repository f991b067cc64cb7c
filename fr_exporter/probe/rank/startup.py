"""Reports a rank from its import of torch until it has a world, since its peers may already be waiting for it."""

import atexit
import hashlib
import os
import threading
import time
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.rank.line_tracker import LineTracker
from fr_exporter.probe.rank.stack import read_stack
from fr_exporter.probe.threads import UnlistedThread

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)
# Not the store's host, which ranks may spell differently, nor torchrun's restart count, which differs by node.
_OF_THE_LAUNCH = (
    "FR_EXPORTER_ATTEMPT",
    "TORCHELASTIC_RUN_ID",
    "MASTER_PORT",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "PMIX_NAMESPACE",
)
_CLAIMED = "FR_EXPORTER_CLAIMED"  # loader workers and compilers inherit a rank's variables, and import torch too
_TICK_SECONDS = 0.75
_JOIN_SECONDS = 2.0


class _Startup:
    def __init__(self, facts: dict[str, Any]) -> None:
        self.facts = facts
        self.stop = threading.Event()
        self.thread = UnlistedThread(self._run)
        self._watched = threading.get_ident()

    def _run(self) -> None:
        place, since, entered = LineTracker(), time.monotonic(), False
        while not self.stop.wait(_TICK_SECONDS):
            with channel.guard("probe"):
                stack = read_stack(self._watched)
                if entered != (inside := any(map(_is_init, stack["frames"]))):
                    since, entered = time.monotonic(), inside
                idle = time.monotonic() - since
                stack |= {"since": place.since(stack["frames"], entered, idle)}
                now = {"at": time.time(), "idle": idle, "entered": entered, "stack": stack}
                channel.publish("start", self.facts | now)


_startup: _Startup | None = None


def begin() -> None:
    """Starts reporting, unless no launcher has made this process a rank."""
    global _startup
    for names in _LAUNCHERS:
        rank, size, local = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and size.isdecimal():
            break
    else:
        return
    launch = hashlib.blake2s(repr([size, *map(os.environ.get, _OF_THE_LAUNCH)]).encode(), digest_size=4).hexdigest()
    claim = f"{launch}.{rank}.{local}"
    if _startup or int(size) < 2 or int(rank) >= int(size) or os.environ.get(_CLAIMED) == claim:
        return
    os.environ[_CLAIMED] = claim
    who = {
        "launch": launch,
        "rank": int(rank),
        "size": int(size),
        "local_rank": int(local) if local.isdecimal() else None,
    }
    _startup = _Startup(who | {"started": time.time(), "thread": str(threading.get_ident())})
    atexit.register(_stop)
    _startup.thread.start()


def joined(rank: int, size: int) -> dict[str, str]:
    """Stops reporting, and returns the launch's id if this is the world that the launcher meant."""
    _stop()
    same = _startup and (_startup.facts["rank"], _startup.facts["size"]) == (rank, size)
    return {"launch": _startup.facts["launch"]} if _startup and same else {}


def _stop() -> None:
    if _startup:
        _startup.stop.set()
        _startup.thread.join(_JOIN_SECONDS)


def _is_init(frame: dict[str, Any]) -> bool:
    return bool(frame["name"] == "init_process_group" and frame["filename"].endswith("distributed_c10d.py"))


def _forget() -> None:
    global _startup
    _startup = None


os.register_at_fork(after_in_child=_forget)
