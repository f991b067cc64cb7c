"""One rank of a job whose faults are on the GPU, at start-up, or out of the recorder's sight.

It is steered like job.py. In addition rank 2 stops before a call of set-up while the file `hold-CALL` exists.
"""

import argparse
import ctypes
import os
import runpy
import time
from pathlib import Path

import torch
import torch.distributed as dist

from fr_exporter import probe

HERE = Path(__file__).parent
GPU_NANOSECONDS = 20_000_000


def wait_while(path):
    while path.exists():
        time.sleep(0.1)  # the stuck line


def two_groups(device, home):
    """Tensor-parallel pairs, and data-parallel ones across them."""
    inner, outer = (dist.new_subgroups_by_enumeration(ranks)[0] for ranks in ([[0, 1], [2, 3]], [[0, 2], [1, 3]]))
    tensor = torch.ones(4, device=device)

    def step():
        dist.all_reduce(tensor, group=inner)
        dist.all_reduce(tensor, group=outer)

    return step


def graph(device, home):
    tensor, captured = torch.ones(4, device=device), torch.cuda.CUDAGraph()
    dist.all_reduce(tensor)
    with torch.cuda.graph(captured):
        dist.all_reduce(tensor)
        time.sleep(1.5)  # long enough for the probe to take it for a stall, and to look at the GPU
        dist.all_reduce(tensor)
    return captured.replay


def train(args):
    home, rank = args.home, int(os.environ["RANK"])
    probe.start()  # a forked rank has not imported torch under its launcher's variables

    def reach(call):
        if rank == 2:
            wait_while(home / f"hold-{call}")

    device = torch.device("cuda", rank)
    if args.backend != "gloo":
        torch.cuda.set_device(device)
    reach("init_process_group")
    dist.init_process_group(args.backend, device_id=device if args.bind else None)
    torch.cuda.set_device(device)
    loss = torch.ones(1, device=device)
    if args.backend != "gloo":
        dist.all_reduce(loss)
        loss.item()
    reach("new_group")
    group = dist.new_group()
    if args.backend != "gloo":
        dist.all_reduce(loss, group=group)
        loss.item()
    if args.bind:
        reach("split_group")
        dist.split_group(split_ranks=[[0, 1], [2, 3]])
    step = (runpy.run_path(str(HERE / "workloads.py")) | globals())[args.workload](device, home)
    next_fault, began = runpy.run_path(str(HERE / "job.py"))["next_fault"], home / f"began-{rank}"
    fault, store = None, dist.distributed_c10d._get_default_store()
    for number in range(1 << 30):
        fault = fault if began.exists() else next_fault(home, rank)
        if rank == 0:  # through the store, so that a step holds the workload's collectives alone
            store.set(f"step-{number}", ",".join(path.name for path in home.glob("all-*")))
        orders = store.get(f"step-{number}").decode().split(",")
        if "all-finish" in orders:
            break
        if "all-stuck" in orders:
            wait_while(home / "all-stuck")
        if "all-unseen" in orders:  # as in a communicator of vLLM's own, which rank 2 never calls
            if rank == 2:
                wait_while(home / "all-unseen")
                store.set(f"unseen-{number}", "")
            store.wait([f"unseen-{number}"])
        if fault == "stuck":
            wait_while(began)
        elif fault == "gil":
            os.close(ctypes.PyDLL(None).open(bytes(home / "gil"), os.O_RDONLY))  # the line that holds the GIL
        elif fault == "slow":
            time.sleep(4 * GPU_NANOSECONDS / 1e9)
        torch.cuda._sleep(
            {"gpu": 10**13, "gpu_then_read": 10**13, "slow_gpu": 5 * GPU_NANOSECONDS}.get(fault, GPU_NANOSECONDS)
        )
        if fault == "gpu_then_read":
            loss.item()
        step()
        if number % args.read_every == 0:
            loss.item()
        with (home / f"steps-{rank}").open("a") as steps:
            steps.write(".")
    torch.cuda.synchronize()
    if not args.keep_group:
        reach("destroy_process_group")
        dist.destroy_process_group()
    (home / f"done-{rank}").touch()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--home", type=Path, required=True)
    parser.add_argument("--workload", default="plain", help="a function of this file or of workloads.py")
    parser.add_argument("--backend", default="nccl")
    parser.add_argument("--bind", action="store_true", help="pass device_id, so that groups are split from the first")
    parser.add_argument("--read-every", type=int, default=1, help="steps by which the CPU may run ahead")
    parser.add_argument("--keep-group", action="store_true", help="exit without destroying it")
    train(parser.parse_args())
