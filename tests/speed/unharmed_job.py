"""Does in traced steps what the timing could harm, and prints what it saw. It must be the same with the timing off."""

import gc
import json
import os
import sys
import weakref

import torch
import torch.distributed as dist
from torch._dynamo.utils import counters
from torch.distributed import _functional_collectives as collectives

ON_GPU = "nccl" in sys.argv
DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if ON_GPU else torch.device("cpu")
if ON_GPU:
    torch.cuda.set_device(DEVICE)
dist.init_process_group("nccl" if ON_GPU else "gloo")
torch.manual_seed(0)
gc.disable()
seen = {"graphs": [], "kept": 0, "traced": 0}


def backend(graph, inputs):
    seen["graphs"].append([str(node.target) for node in graph.graph.nodes if node.op.startswith("call")])
    return graph.forward


@torch.compile(backend=backend)
def communicate(tensor):
    tensor = collectives.all_reduce(tensor * 2, "sum", dist.group.WORLD) + 1
    dist.all_reduce(tensor, async_op=True).wait()
    return tensor.sum()


@torch.compile(backend=backend)
def learn(batches):
    loss = model(next(batches).to(DEVICE)).square().sum()
    loss.backward()
    return loss.detach()


model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4, device=DEVICE))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
batches = iter(torch.utils.data.DataLoader(torch.randn(64, 4), batch_size=2))
own_wait = vars(dist.Work)["wait"]
for step in range(18):
    seen["traced"] += vars(dist.Work)["wait"] is not own_wait
    learn(batches)
    communicate(torch.ones(4, device=DEVICE))
    tensor = torch.ones(4, device=DEVICE, requires_grad=True) * 2
    alive = weakref.ref(tensor)
    tensor.sum().backward()
    del tensor
    seen["kept"] += alive() is not None
    if ON_GPU and step == 6:
        graph, captured = torch.cuda.CUDAGraph(), torch.ones(4, device=DEVICE)
        with torch.cuda.graph(graph):
            gc.collect()
            dist.all_reduce(captured)
        graph.replay()
    try:
        dist.group.WORLD.allreduce("no tensor")
    except TypeError as error:
        seen["error"] = str(error)[:40]
    optimizer.step()
    optimizer.zero_grad()

seen["frames"] = dict(counters["frames"])
seen["weights"] = None if ON_GPU else model.module.weight.tolist()
if dist.get_rank() == 0:
    print("seen", json.dumps(seen), flush=True)
dist.destroy_process_group()
