"""Rank 0 waits in a weight sync for an actor that never answers, while its peer waits for it in a collective."""

from concurrent.futures import Future

import torch
import torch.distributed as dist

from fr_exporter import probe

dist.init_process_group("gloo")
dist.all_reduce(torch.zeros(1))
if dist.get_rank() == 0:
    answered = Future()
    answered.set_result(None)
    with probe.weight_sync() as sync:
        sync.wait({"engine-0": answered, "engine-1": Future()})
dist.all_reduce(torch.zeros(1))
