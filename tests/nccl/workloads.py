"""The shapes that real jobs have. Each function sets one up on a device and returns its step."""

import torch
import torch.distributed as dist
from torch import nn

WIDTH = 16


def _model(device):
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)).to(device)


def _training(model, device):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        model(torch.ones(4, WIDTH, device=device)).sum().backward()
        optimizer.step()

    return step


def plain(device, home):
    return lambda: dist.all_reduce(torch.ones(WIDTH, device=device))


def ddp(device, home):
    return _training(nn.parallel.DistributedDataParallel(_model(device)), device)


def fsdp(device, home, mesh=None):
    from torch.distributed.fsdp import fully_shard

    model = _model(device)
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    return _training(model, device)


def mesh(device, home):
    from torch.distributed.device_mesh import init_device_mesh

    shape = (2, dist.get_world_size() // 2)
    return fsdp(device, home, init_device_mesh(device.type, shape, mesh_dim_names=("replicate", "shard")))


def pipeline(device, home):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    rank, size = dist.get_rank(), dist.get_world_size()
    # With its shapes given, no stage has to infer them by arithmetic, which the emulated device does not do.
    inputs, outputs = (torch.ones(2, WIDTH, device=device, requires_grad=grad) for grad in (rank > 0, True))
    stage = PipelineStage(_model(device), rank, size, device, input_args=inputs, output_args=outputs)
    stage._warmup_forward_vote = lambda *_, **__: torch.tensor([1], dtype=torch.int32, device=device)  # torch 2.14
    schedule = Schedule1F1B(stage, size, loss_fn=lambda output, target: (output - target).sum())
    batch = torch.ones(2 * size, WIDTH, device=device)
    return lambda: schedule.step(*[batch] * (rank == 0), target=batch if rank == size - 1 else None)


def ring(device, home):
    """Batched sends and receives, as in ring attention."""
    rank, size = dist.get_rank(), dist.get_world_size()
    sent, received = torch.ones(WIDTH, device=device), torch.ones(WIDTH, device=device)
    batch = [dist.P2POp(dist.isend, sent, (rank + 1) % size), dist.P2POp(dist.irecv, received, (rank - 1) % size)]

    def step():
        for work in dist.batch_isend_irecv(batch):
            work.wait()

    return step


def ring_then_wait(device, home):
    """A rank that waits in its batch calls nothing more, and its line does not show that it waits."""
    exchange, loss = ring(device, home), torch.ones(1, device=device)
    return lambda: (exchange(), float(loss))


def ahead(device, home):
    """The CPU queues three seconds of work in a moment."""
    tensor = torch.ones(WIDTH, device=device)

    def step():
        for _ in range(30):
            torch.cuda._sleep(100_000_000)
            dist.all_reduce(tensor)

    return step


def leaking(device, home):
    """It keeps every tenth work handle."""
    tensor, kept = torch.ones(WIDTH, device=device), []

    def step():
        for _ in range(10):
            (work := dist.all_reduce(tensor, async_op=True)).wait()
        kept.append(work)

    return step


def checkpoint(device, home):
    """A thread saves through the default group's gloo half while the training goes on through its other."""
    import torch.distributed.checkpoint as dcp

    train, saves = ddp(device, home), []

    def step():
        if len(saves) % 10 == 0:
            if saves:
                saves[-1].result()
            saves.append(dcp.async_save({"weight": torch.ones(WIDTH)}, checkpoint_id=home / f"saved-{len(saves)}"))
        else:
            saves.append(saves[-1])
        train()

    return step
