"""A job of three ranks that goes through the episodes in its arguments. Each lasts until a file of its name appears."""

import argparse
import contextlib
import fcntl
import os
import signal
import sys
import time
from concurrent.futures import Future
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from fr_exporter import probe

parser = argparse.ArgumentParser()
parser.add_argument("--home", type=Path)
parser.add_argument("--episodes")
parser.add_argument("--backend", default="gloo")
args = parser.parse_args()
rank = int(os.environ["RANK"])
device = "cpu" if args.backend == "gloo" else f"cuda:{rank}"
if device != "cpu":
    torch.cuda.set_device(rank)
dist.init_process_group(args.backend)
pair, side = dist.new_group([0, 1]), dist.new_group(backend="gloo")
impatient = dist.new_group(timeout=timedelta(seconds=12))
gradients = torch.ones(8, device=device)


def until(name):
    while not (args.home / name).exists():
        time.sleep(0.05)


def steps(count=5, group=None):
    for _ in range(count):
        dist.all_reduce(gradients, group=group)
        gradients[0].item()
        time.sleep(0.05)


class SlowToSave(int):
    name = ""

    def __reduce__(self):
        until(self.name)
        return int, (0,)


def save(name):
    SlowToSave.name = name
    torch.save(SlowToSave(), args.home / "checkpoint")


def all_read():
    until("all_read")


def lock():
    with (args.home / "cache.lock").open("w") as file:
        if rank == 0:
            fcntl.flock(file, fcntl.LOCK_EX)
        dist.barrier()
        if rank == 0:
            until("lock")
        elif rank == 1:
            fcntl.flock(file, fcntl.LOCK_EX)


def loop():
    done = torch.zeros(1)
    while rank < 2 and not done:
        time.sleep(0.05)
        done += (args.home / "loop").exists()
        dist.all_reduce(done, group=pair)


def early_call():
    indices = torch.zeros(4)
    sent = dist.broadcast(indices, 0, group=side, async_op=True) if rank == 0 else None
    if rank == 0:
        save("early_call")
    steps(1)
    sent.wait() if sent else dist.broadcast(indices, 0, group=side)


def engine_on_the_stream():
    if rank == 0:
        with probe.weight_sync():
            torch.cuda._sleep(7 * 10**9)
            torch.cuda.synchronize()


def sync_times_out():
    steps(1, impatient)
    if rank == 0:
        with probe.weight_sync() as sync:
            sync.wait({"engine-1": Future()})
    steps(1, impatient)


def mismatch_times_out():
    steps(1, impatient)
    with contextlib.suppress(RuntimeError):
        dist.all_reduce(gradients[:1] if rank == 2 else gradients, group=impatient)
        gradients[0].item()
    (args.home / f"released-{rank}").touch()
    steps(100, impatient)


def preempted():
    def on_sigterm(*_):
        if rank == 0:
            until("preempted")
        os._exit(0) if rank == 0 else sys.exit(3)

    signal.signal(signal.SIGTERM, on_sigterm)
    if rank == 0:
        dist.all_reduce(gradients, async_op=True)
    os.kill(os.getpid(), signal.SIGTERM)


def most_leave():
    if rank:
        sys.exit(1)


for episode in args.episodes.split(","):
    steps()
    globals()[episode]()
steps()
