"""The Ray example, then a sync with a stuck actor, a failed one, and one of open-instruct's. Stdin paces it."""

import json
import os
import sys
import time

import weight_sync_ray as example
from open_instruct.grpo_utils import perform_weight_sync

from fr_exporter import probe

GATE = sys.argv[1]


class Gated(example.Engine):
    def load(self, weights):
        while not os.path.exists(GATE):
            time.sleep(0.05)
        return super().load(weights)

    def fail(self):
        raise KeyError("no such weight")


with example.local_cluster() as ray:
    model, engines = example.train(ray, syncs=2, delay=0.1)
    gated = engines["engine-2"] = ray.remote(Gated).remote(0)
    print(json.dumps(example.sync_weights(ray, model, engines)), flush=True)
    input()
    try:
        with probe.weight_sync() as sync:
            sync.wait([gated.fail.remote()])
    except KeyError as error:
        print(json.dumps(isinstance(error, ray.exceptions.RayTaskError)), flush=True)
    with probe.weight_sync() as sync:
        ray.get(early := [engines["engine-0"].load.remote(model.state_dict())])
        time.sleep(0.1)
        sync.wait(early)
    assert list(sync.figures) == ["time/weight_sync"]
    refs = [engine.load.remote(model.state_dict()) for engine in engines.values()]
    assert perform_weight_sync(refs, [], None, inflight_updates=True)[1] == ray.get(refs)
