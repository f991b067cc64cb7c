"""Two ranks that know nothing of the probe, started in the way the first argument names. Rank 1 hangs."""

import os
import sys
import threading

import torch
import torch.distributed as dist


def train(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    dist.all_reduce(torch.ones(1))
    if rank == 1:
        threading.Event().wait()
    dist.all_reduce(torch.ones(1))


class Learner:
    def train(self, rank, store):
        train(rank, store)


if __name__ == "__main__":
    launcher, store = sys.argv[1:]
    if launcher == "spawn":
        torch.multiprocessing.spawn(train, args=(store,), nprocs=2)
    elif launcher == "srun":
        train(int(os.environ["SLURM_PROCID"]), store)
    else:
        from weight_sync_ray import local_cluster

        with local_cluster() as ray:
            learners = [ray.remote(Learner).remote() for _ in range(2)]
            ray.get([learner.train.remote(rank, store) for rank, learner in enumerate(learners)])
