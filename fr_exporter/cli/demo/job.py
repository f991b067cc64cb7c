"""A small training job with one fault, for `fr-exporter demo --live`. It knows nothing of the probe."""

import argparse
import ctypes
import os
import signal
import time

import torch


def fetch_batch(fault: str, seconds: float) -> torch.Tensor:
    if fault == "loader":
        time.sleep(seconds)
    elif fault == "gil":
        ctypes.PyDLL(None).sleep(int(seconds))
    elif fault in ("stop", "kill"):
        os.kill(os.getpid(), signal.SIGSTOP if fault == "stop" else signal.SIGKILL)
    elif fault == "slow":
        time.sleep(0.04)
    time.sleep(0.05)
    return torch.randn(16, 64)


def train(args: argparse.Namespace) -> None:
    dist = torch.distributed
    device = torch.device("cpu")
    if args.backend == "nccl":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group(args.backend)
    rank, size = dist.get_rank(), dist.get_world_size()
    pairs = [list(range(first, min(first + 2, size))) for first in range(0, size, 2)]
    tensor_parallel = [dist.new_group(pair, group_desc="mesh_tp") for pair in pairs][rank // 2]
    layer = torch.nn.Linear(64, 64, bias=False).to(device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)

    for step in range(1, 1_000_000):
        fault = (
            args.fault
            if rank == size // 2 and (step == args.step or (args.fault == "slow" and step > args.step))
            else ""
        )
        batch = fetch_batch(fault, args.seconds).to(device)
        optimizer.zero_grad()
        layer(batch).square().mean().backward()
        gradient = layer.weight.grad
        if fault == "wrong-order":
            dist.all_reduce(gradient)
        dist.all_reduce(batch, group=tensor_parallel)
        if fault == "wrong-op":
            dist.broadcast(gradient, 0)
        else:
            dist.all_reduce(gradient)
        optimizer.step()
        gradient.sum().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--fault", required=True)
    parser.add_argument("--backend", default="gloo")
    parser.add_argument("--step", type=int, default=100, help="at which the fault begins")
    parser.add_argument("--seconds", type=float, default=300, help="that a stuck loader or a held GIL lasts")
    train(parser.parse_args())
