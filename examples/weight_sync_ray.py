"""Syncs a model's weights to four Ray actors, one of them slow. It needs torch and Ray, and no GPU.

fr-exporter serve &
python examples/weight_sync_ray.py
"""

import argparse
import contextlib
import json
import os
import site
import tempfile
import time
from pathlib import Path

import torch

from fr_exporter import probe


class Engine:
    """Stands where an inference engine would."""

    def __init__(self, delay):
        self.delay = delay
        self.model = torch.nn.Linear(512, 512)

    def load(self, weights):
        time.sleep(self.delay)
        self.model.load_state_dict(weights)
        return self.model.weight[0, 0].item()


def sync_weights(ray, model, engines):
    with probe.weight_sync() as sync:
        weights = ray.put(model.state_dict())
        loading = sync.watch({name: engine.load.remote(weights) for name, engine in engines.items()})
        loaded = sync.wait(loading)  # a real job broadcasts between these two lines
    assert loaded == [model.weight[0, 0].item()] * len(engines)
    return sync.figures


@contextlib.contextmanager
def local_cluster():
    """Ray on loopback, reaching nothing outside. Your own job keeps its own `ray.init`."""
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks the clouds' metadata servers where it runs, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(HOME=home, PYTHONUSERBASE=site.getuserbase())
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        import ray

        with ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=100 << 20, _temp_dir=home):
            yield ray


def train(ray, syncs, delay):
    model = torch.nn.Linear(512, 512)
    engines = {f"engine-{n}": ray.remote(Engine).remote(delay if n == 2 else 0) for n in range(4)}
    ray.get([engine.load.remote(model.state_dict()) for engine in engines.values()])  # starting up is no sync
    for _ in range(syncs):
        model.reset_parameters()
        print(json.dumps(sync_weights(ray, model, engines)), flush=True)
    return model, engines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--syncs", type=int, default=30)
    parser.add_argument("--delay", type=float, default=1.0, help="seconds by which engine-2 is slow")
    arguments = parser.parse_args()
    with local_cluster() as cluster:
        train(cluster, arguments.syncs, arguments.delay)
