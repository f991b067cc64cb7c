"""One rank of a job that knows nothing of the probe, except to declare a pause. tests/support/nogpu.py steers it.

A step is the workload's, and then two reductions as for logging. The file `order-RANK` in --home gives a rank a
fault, which it confirms by renaming the file to `began-RANK`. Deleting that one releases it, and `finish` ends the job.
A rank does not call `init_process_group` while the file `late-RANK` exists.
"""

import argparse
import contextlib
import ctypes
import os
import runpy
import signal
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist


def next_fault(home, rank):
    with contextlib.suppress(FileNotFoundError):
        return (home / f"order-{rank}").rename(home / f"began-{rank}").read_text()


def fetch_batch(home, rank, fault):
    began = home / f"began-{rank}"
    if fault == "stuck":
        while began.exists():
            time.sleep(0.25)  # the stuck line
    elif fault == "pause":
        from fr_exporter import probe

        with probe.expected_pause("checkpoint", seconds=600):
            fetch_batch(home, rank, "stuck")
    elif fault == "gil":
        os.close(ctypes.PyDLL(None).open(bytes(home / "gil"), os.O_RDONLY))  # until the pipe has a writer
    elif fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "gpu":
        torch.cuda._sleep(10**13)
    elif fault == "slow":
        time.sleep(0.1)


def log_metrics(device, group, fault):
    loss, tokens = torch.ones(6 if fault == "wrong_size" else 4, device=device), torch.ones(2, device=device)
    if fault == "wrong_order":
        dist.all_reduce(tokens)
    if fault == "wrong_op":
        dist.broadcast(loss, 0, group=group)
    else:
        dist.all_reduce(loss, group=group)
    dist.all_reduce(tokens)


def train(args):
    home, rank = args.home, int(os.environ["RANK"])
    device = torch.device("cpu") if args.cpu else torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    if not args.cpu:
        torch.cuda.set_device(device)
    while (home / f"late-{rank}").exists():
        time.sleep(0.05)
    timeout = timedelta(seconds=args.timeout)
    dist.init_process_group(args.backend, timeout=timeout, device_id=device if args.bind else None)
    step = runpy.run_path(str(Path(__file__).with_name("workloads.py")))[args.workload](device, home)
    group = dist.new_group(group_desc="metrics", timeout=timeout)
    if args.control_plane:
        args.server = torch._C._distributed_c10d._WorkerServer(str(args.control_plane / f"{rank}.sock"))
    finish, fault = False, None
    while not finish:
        if fault != "slow" or not (home / f"began-{rank}").exists():  # the one fault that outlasts a step
            fault = next_fault(home, rank)
        fetch_batch(home, rank, fault)
        step()
        log_metrics(device, group, fault)
        flag = torch.tensor([(home / name).exists() for name in ("finish", "began-all")], dtype=torch.uint8).to(device)
        dist.broadcast(flag, 0)  # the emulated device sums nothing, but it does copy
        finish, pause = flag.tolist()
        if pause:
            fetch_batch(home, "all", "stuck")
        with (home / f"steps-{rank}").open("a") as steps:
            steps.write(".")
        time.sleep(args.step_seconds)
    dist.destroy_process_group()
    (home / f"done-{rank}").touch()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--home", type=Path, required=True)
    parser.add_argument("--workload", default="plain", help="a function of workloads.py")
    parser.add_argument("--backend", default="nccl")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--bind", action="store_true", help="pass device_id, so that groups are split from the first")
    parser.add_argument("--timeout", type=float, default=600)
    parser.add_argument("--step-seconds", type=float, default=0.1)
    parser.add_argument("--control-plane", type=Path, help="a folder to serve it in, as RANK.sock")
    train(parser.parse_args())
