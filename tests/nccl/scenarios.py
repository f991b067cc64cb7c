"""Jobs whose groups change, and a backend from outside PyTorch. In each, the last rank ends up stuck in Python."""

import argparse
import os
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import split_group

RANK = int(os.environ["RANK"])


def steps(device, group=None, number=3):
    for _ in range(number):
        dist.all_reduce(torch.ones(4, device=device), group=group)
    dist.barrier(group)


def hang(device, group=None):
    steps(device, group)
    while int(os.environ["WORLD_SIZE"]) - 1 == RANK:
        time.sleep(0.25)
    steps(device, group)
    time.sleep(600)


def gpu():
    torch.cuda.set_device(RANK)
    return torch.device("cuda", RANK)


def split():
    """It also checks that the probe keeps off the recorder meanwhile, though `split_group` was imported by name."""
    from fr_exporter.probe.torch import lifecycle

    dist.init_process_group("nccl", device_id=(device := gpu()))
    groups, seen = lifecycle._state.session.heartbeat.counters.groups, arguments.home / "guarded"

    def look():
        while not seen.exists():
            if groups.creating:
                seen.touch()
            time.sleep(0.01)

    steps(device)
    looking = threading.Thread(target=look)
    looking.start()
    if RANK == 0:  # its peers stay inside the call until one of them has seen the guard
        looking.join()
    half = split_group(split_ranks=[[0, 1], [2, 3]])
    hang(device, half)


def shrunk():
    dist.init_process_group("nccl", device_id=(device := gpu()))
    steps(device)
    if RANK == 1:
        time.sleep(600)
    dist.shrink_group([1])
    hang(device)


def reconfigured():
    """Rank 1 is dropped, and rank 0 joins late, with lower counters than its peers'."""
    device = gpu() if arguments.backend == "nccl" else "cpu"
    dist.init_process_group(arguments.backend, enable_reconfigure=True)
    store = dist.group.WORLD.get_group_store()
    for uuid, members in enumerate([(1, 2, 3), (0, 2, 3)], 1):
        if RANK in members:
            store.set(f"{uuid}/{RANK}", dist._get_reconfigure_handle())
            dist._reconfigure(uuid, [store.get(f"{uuid}/{rank}").decode() for rank in members]).wait()
            steps(device)
    if RANK == 1:
        time.sleep(600)
    hang(device)


def unrecorded():
    dist.init_process_group("fake", store=dist.FileStore(str(arguments.home / "store")), rank=RANK, world_size=2)
    hang("cpu")


def outside():
    """Its works have no result, so PyTorch retires each entry as it is issued."""

    class Work(dist._Work):
        def __init__(self, store, key):
            super().__init__()
            self.store, self.keys = store, [f"{key}/{rank}" for rank in range(dist.get_world_size())]
            store.set(self.keys[RANK], "")

        def wait(self, timeout=None):
            self.store.wait(self.keys)
            return True

    class Backend(dist.BackendBase):
        def __init__(self, store, rank, size, timeout):
            super().__init__(rank, size)
            self.store, self.works = store, []

        def name(self):
            return "outside"

        getBackendName = name

        def allreduce(self, *arguments, **options):
            self.works.append(Work(self.store, len(self.works)))
            return self.works[-1]

        barrier = allreduce

    dist.Backend.register_backend("outside", Backend, devices=["cpu"])
    dist.init_process_group("outside")
    hang("cpu")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--home", type=Path)
    parser.add_argument("--scenario", required=True)
    parser.add_argument("--backend", default="nccl")
    arguments = parser.parse_args()
    globals()[arguments.scenario]()
