"""A training job whose slowness a test steers. A step has 0.3 s of work, on the GPU or, with gloo, in a sleep.

`--home`/causes holds JSON such as {"loader": {"2": 0.2}}: the seconds that each cause adds to a rank's step.
"""

import argparse
import ctypes
import gc
import itertools
import json
import os
import random
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--home", type=Path, required=True)
parser.add_argument("--workload", default="ddp")
parser.add_argument("--backend", default="nccl")
parser.add_argument("--steps", type=int)
parser.add_argument("--work", type=float, default=0.3)
parser.add_argument("--scale", type=float, default=1, help="multiplies the work and every cause")
parser.add_argument("--collectives", type=int, default=300, help="in a step of the workload `many`")
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--noise", type=float, default=0, help="the deviation of a rank's work, as a share of it")
parser.add_argument("--pauses", action="store_true", help="warm up, evaluate and save checkpoints")
flags = parser.parse_args()

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
ON_GPU = flags.backend == "nccl"
DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if ON_GPU else torch.device("cpu")
WIDTH, LAYERS, MICROBATCHES = 16, 2, 4
number, dice = 0, random.Random(RANK)
work = flags.work  # of this step


def causes():
    return json.loads((flags.home / "causes").read_text()) if (flags.home / "causes").exists() else {}


def extra(cause):
    """The key "turn" stands for a different rank in each step."""
    seconds = causes().get(cause, {})
    return flags.scale * seconds.get(str(RANK), seconds.get("all", seconds.get("turn", 0) * (number % SIZE == RANK)))


def compute(share):
    if ON_GPU:
        torch.cuda._sleep(int(work * share * 1e9))
    else:
        time.sleep(work * share)


class Compute(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, share):
        context.share = share
        compute(share / 3)
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        compute(context.share * 2 / 3)
        return gradient, None


class Layer(nn.Linear):
    def __init__(self, share):
        super().__init__(WIDTH, WIDTH, device=DEVICE)
        self.share = share
        self.register_buffer("statistics", torch.ones(1, device=DEVICE))

    def forward(self, tensor):
        return Compute.apply(super().forward(tensor), self.share)


def layers(share=1.0):
    return nn.Sequential(*(Layer(share / LAYERS) for _ in range(LAYERS)))


def batch(rows=4):
    return torch.ones(rows, WIDTH, device=DEVICE)


def read_shard():
    time.sleep(extra("loader"))


class Shards(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            read_shard()
            yield 0


def log_metrics():
    if seconds := extra("host"):
        time.sleep(seconds)


class Garbage:
    """Makes the collection that finds it last that long."""

    def __init__(self, seconds):
        self.seconds, self.cycle = seconds, self

    def __del__(self):
        time.sleep(self.seconds)


class LargeState:
    def __reduce__(self):
        time.sleep(20)
        return int, ()


def pause():
    """None of these is declared."""
    if number < 5:
        time.sleep(2)
    if number % 100 == 99:
        for _ in range(10):
            compute(1)
            dist.all_reduce(loss)
    if number % 400 == 399 and RANK == 0:
        torch.save(LargeState(), flags.home / "checkpoint")


def sgd(*modules):
    return torch.optim.SGD([parameter for module in modules for parameter in module.parameters()], lr=0.1)


def training(model, *optimizers):
    optimizers = optimizers or (sgd(model),)

    def step():
        model(batch()).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return step


def ddp():
    return training(nn.parallel.DistributedDataParallel(layers()))


def two_optimizers():
    model = layers()
    return training(nn.parallel.DistributedDataParallel(model), sgd(model[0]), sgd(model[1]))


def accumulation():
    model = nn.parallel.DistributedDataParallel(layers(1 / 3))
    last = training(model)

    def step():
        with model.no_sync():
            for _ in range(2):
                model(batch()).sum().backward()
        last()

    return step


def fsdp(mesh=None):
    from torch.distributed.fsdp import fully_shard

    model = layers()
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return training(model)


def two_dimensions(*names):
    from torch.distributed.device_mesh import init_device_mesh

    return init_device_mesh(DEVICE.type, (SIZE // 2, 2), mesh_dim_names=names)


def hybrid_shards():
    return fsdp(two_dimensions("replicate", "shard"))


def by_hand(communicate, parts):
    optimizer = sgd(layers())

    def step():
        for part in range(parts):
            compute(1 / parts)
            communicate(part)
        optimizer.step()

    return step


def mesh():
    grid, tensor = two_dimensions("dp", "tp"), batch()
    return by_hand(lambda part: dist.all_reduce(tensor, group=grid.get_group("tp" if part % 2 == 0 else "dp")), 2)


def functional():
    from torch.distributed import _functional_collectives as collectives

    return by_hand(lambda part: collectives.all_reduce(batch(), "sum", dist.group.WORLD) + 1, 2)


def many():
    tensor = batch()
    return by_hand(lambda part: dist.all_reduce(tensor), flags.collectives)


def no_optimizer():
    tensor = batch()
    return lambda: (compute(1), dist.all_reduce(tensor))


def graph():
    tensor, captured, optimizer = batch(), torch.cuda.CUDAGraph(), sgd(layers())
    for _ in range(3):
        dist.all_reduce(tensor)
        optimizer.step()
    with torch.cuda.graph(captured):
        compute(1)
        dist.all_reduce(tensor)
        optimizer.step()
    return captured.replay


def pipeline():
    """Two stages. With one bubble beside four microbatches, a step takes 1.25 times a stage's work."""
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    grid = two_dimensions("dp", "pp")
    index, model, tensor = grid.get_local_rank("pp"), layers(1 / MICROBATCHES), batch()
    # With its shapes given, no stage has to infer them by arithmetic, which the emulated device does not do.
    inputs, outputs = (batch(2).requires_grad_(grad) for grad in (index > 0, True))
    stage = PipelineStage(model, index, 2, DEVICE, input_args=inputs, output_args=outputs, group=grid.get_group("pp"))
    stage._warmup_forward_vote = lambda *_, **__: torch.tensor([1], dtype=torch.int32, device=DEVICE)  # torch 2.14
    schedule = Schedule1F1B(stage, MICROBATCHES, loss_fn=lambda output, target: (output - target).sum())
    optimizer, whole = sgd(model), batch(2 * MICROBATCHES)

    def step():
        schedule.step(*[whole] * (index == 0), target=whole if index else None)
        dist.all_reduce(tensor, group=grid.get_group("dp"))
        optimizer.step()

    return step


if ON_GPU:
    torch.cuda.set_device(DEVICE)
dist.init_process_group(flags.backend, **{"device_id": DEVICE} if ON_GPU else {})
train = globals()[flags.workload]()
loader = iter(torch.utils.data.DataLoader(Shards(), batch_size=None, num_workers=flags.workers))
loss = torch.ones(1, device=DEVICE)
gc.freeze()
with (flags.home / f"steps-{RANK}").open("wb", buffering=0) as progress:
    for number in range(flags.steps) if flags.steps else itertools.count():
        work = flags.scale * flags.work * dice.gauss(1, flags.noise) + extra("work")
        if flags.pauses:
            pause()
        if ON_GPU:
            ctypes.CDLL(None).nogpu_slow_link(ctypes.c_double(extra("link")))
        next(loader)
        log_metrics()
        if seconds := extra("garbage"):
            Garbage(seconds)
            gc.collect()
        train()
        if number % causes().get("sync_every", 1) == 0:
            loss.item()
        progress.write(b".")
dist.destroy_process_group()
(flags.home / f"done-{RANK}").touch()
