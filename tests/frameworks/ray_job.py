"""Ray Train on gloo and a local cluster. Rank 0 evaluates before each report, and uploads a checkpoint in it."""

import itertools
import runpy
import tempfile
import time
from pathlib import Path

import torch
from orders import HOME, ordered, read_sample

EXAMPLE = Path(__file__).parents[2] / "examples/weight_sync_ray.py"


def load_weights():
    while ordered("load"):
        time.sleep(1)


def evaluate():
    while ordered("evaluate"):
        time.sleep(1)


def upload(checkpoint, name):
    while ordered("save"):
        time.sleep(1)
    return checkpoint


def train():
    import ray.train.collective
    import ray.train.torch

    rank = ray.train.get_context().get_world_rank()
    if rank == 0:
        load_weights()
    ray.train.collective.barrier()
    model = ray.train.torch.prepare_model(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in itertools.count(1):
        read_sample(rank)
        model(torch.ones(1, 4)).pow(2).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 20 == 0:
            if rank == 0:
                evaluate()
            checkpoint = ray.train.Checkpoint(tempfile.mkdtemp(dir=HOME / "results")) if rank == 0 else None
            ray.train.report({"step": step}, checkpoint, checkpoint_upload_fn=upload)


with runpy.run_path(str(EXAMPLE))["local_cluster"]():
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    scaling = ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.25})
    TorchTrainer(train, scaling_config=scaling, run_config=RunConfig(name="results", storage_path=str(HOME))).fit()
