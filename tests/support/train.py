"""A real gloo job with tensor- and data-parallel groups, and one fault. It knows nothing of the probe, except to
declare a pause. Under torchrun it is one rank. Otherwise it forks its ranks, which spares each importing torch.

Files in --home steer it: `release` ends the fault and `finish` ends the job. It writes `fault` when the fault begins.
"""

import argparse
import ctypes
import json
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist


def hold_until_released(home):
    while not (home / "release").exists():
        time.sleep(0.02)


def fetch_batch(args, fault):
    if fault == "loader":
        hold_until_released(args.home)
    elif fault == "pause":
        from fr_exporter import probe

        with probe.expected_pause("checkpoint", seconds=args.pause):
            hold_until_released(args.home)
    elif fault == "sync":
        from fr_exporter import probe

        with probe.weight_sync() as sync, sync.actor("engine-1"):
            hold_until_released(args.home)
    elif fault == "store":
        store = dist.distributed_c10d._get_default_store()
        store.get("never set")
    elif fault == "stop":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif fault == "gil":
        ctypes.PyDLL(None).sleep(3600)
    elif fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "reset":
        raise ConnectionResetError(104, "Connection reset by peer")
    elif fault == "crash":
        raise MemoryError("out of memory")
    return torch.ones(8)


def step(args, groups, fault, number):
    """True once the job is to finish."""
    rank, size = dist.get_rank(), dist.get_world_size()
    batch = fetch_batch(args, fault)
    if args.relay and rank == args.rank:
        dist.send(batch, (rank + 1) % size)
    elif args.relay and rank == (args.rank + 1) % size:
        dist.recv(batch, args.rank)
    finish = torch.tensor([float((args.home / "finish").exists() or number + 1 == args.steps)])
    if fault == "wrong_order":
        dist.all_reduce(finish)
    if "tp" in groups:
        dist.all_reduce(batch, group=groups["tp"])
    if args.uneven:
        dist.all_to_all_single(
            torch.ones(sum(range(1, size + 1))), torch.ones(size * (rank + 1)), [*range(1, size + 1)]
        )
        dist.gather(batch, [batch.clone() for _ in range(size)] if rank == 0 else None)
        dist.scatter(batch, [batch.clone() for _ in range(size)] if rank == 0 else None)
        dist.all_reduce(batch.view(2, 4) if rank % 2 else batch)
        dist.broadcast(batch, 0)
    if fault == "wrong_op":
        dist.broadcast(batch, dist.get_process_group_ranks(groups["dp"])[0], group=groups["dp"])
    else:
        dist.all_reduce(batch.int() if fault == "wrong_dtype" else batch, group=groups["dp"])
    dist.all_reduce(finish)
    return bool(finish)


def dump(args, rank):
    (args.dump_to / f"rank_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace(True, args.frames, False))


def dump_when_still(args, rank):
    """As a watchdog would, once the fault has begun and nothing has moved for a while."""
    last, since = None, time.monotonic()
    while time.monotonic() - since < args.dump_after:
        status = torch._C._distributed_c10d._dump_fr_trace(False, False, False)
        if status != last or not (args.home / "fault").exists():
            last, since = status, time.monotonic()
        time.sleep(0.05)
    dump(args, rank)
    (args.home / f"dumped-{rank}").touch()


def train(args):
    timeout = timedelta(seconds=args.timeout)
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    (args.home / f"pid-{rank}").write_text(str(os.getpid()))
    while "START_AFTER" in os.environ and not Path(os.environ["START_AFTER"]).exists():
        time.sleep(0.02)
    groups = {"dp": dist.group.WORLD}
    if args.tp > 1:
        meshes = {
            "tp": [range(first, first + args.tp) for first in range(0, size, args.tp)],
            "dp": [range(first, size, args.tp) for first in range(args.tp)],
        }
        for name, mesh in meshes.items():
            for members in mesh:
                group = dist.new_group(list(members), group_desc=f"mesh_{name}")
                if rank in members:
                    groups[name] = group
    for group in (dist.group.WORLD, *groups.values()):
        dist.distributed_c10d._set_pg_timeout(timeout, group)
    if args.dump_to and args.dump_after:
        threading.Thread(target=dump_when_still, args=(args, rank), daemon=True).start()
    try:
        for number in range(sys.maxsize):
            fault = args.fault if args.rank in (rank, -1) and number == args.at else None
            if fault:
                (args.home / "fault").write_text(str(time.time()))
            if args.fault == "dump" and number == args.at + 3 * rank:
                dump(args, rank)
            time.sleep(args.step_seconds + (0.05 if args.fault == "slow" and rank == args.rank else 0))
            if step(args, groups, fault, number):
                break
    finally:
        if args.dump_to and not args.dump_after and args.fault != "dump":
            dump(args, rank)
            (args.home / f"dumped-{rank}").touch()
    dist.destroy_process_group()


def fork_ranks(args):
    """True in a rank."""
    for rank, variables in enumerate(json.loads(args.environments)):
        if os.fork() == 0:
            os.environ.update(variables, RANK=str(rank), LOCAL_RANK=str(rank))
            return True
    statuses = [os.wait()[1] for _ in json.loads(args.environments)]
    sys.exit(any(statuses))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--home", type=Path, required=True)
    parser.add_argument("--environments")
    parser.add_argument("--fault")
    parser.add_argument("--rank", type=int, default=2, help="that has the fault; -1 for all")
    parser.add_argument("--at", type=int, default=5, help="the step of the fault")
    parser.add_argument("--steps", type=int, default=0)
    parser.add_argument("--step-seconds", type=float, default=0.02)
    parser.add_argument("--tp", type=int, default=2)
    parser.add_argument("--timeout", type=float, default=600)
    parser.add_argument("--pause", type=float, default=600)
    parser.add_argument("--relay", action="store_true", help="--rank sends each batch to the next rank")
    parser.add_argument("--uneven", action="store_true")
    parser.add_argument("--dump-to", type=Path)
    parser.add_argument("--dump-after", type=float, default=0, help="seconds of stillness; else at the end")
    parser.add_argument("--frames", action="store_true")
    arguments = parser.parse_args()
    if not arguments.environments or fork_ranks(arguments):
        train(arguments)
