"""Makes one TorchRec plan that succeeds and three that fail. It knows nothing of fr-exporter, and needs no GPU.

fr-exporter serve &
fr-exporter run -- python examples/torchrec_planner.py
"""

import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology


def plan(story, rows, device="cpu", sharding=None):
    names = [f"table_{n}" for n in range(len(rows))]
    tables = [
        EmbeddingBagConfig(name=name, num_embeddings=size, embedding_dim=64, feature_names=[name])
        for name, size in zip(names, rows, strict=True)
    ]
    held = sharding and {name: ParameterConstraints([sharding], compute_kernels=["fused"]) for name in names}
    topology = Topology(world_size=2, compute_device=device, hbm_cap=1 << 30, ddr_cap=1 << 30)
    model = EmbeddingBagCollection(tables, device=torch.device("meta"))
    try:
        EmbeddingShardingPlanner(topology, constraints=held).plan(model, [EmbeddingBagCollectionSharder()])
    except Exception as error:
        print(f"{story}: {type(error).__name__}")
    else:
        print(f"{story}: planned")


plan("two small tables", [1000, 1000])
plan("more rows than memory", [10**9, 10**9], "cuda")
plan("a table that fits only if split", [5 * 10**6], "cuda", "table_wise")
plan("constraints that contradict", [1000], "cuda", "data_parallel")
