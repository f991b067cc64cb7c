import itertools

from open_instruct import utils


def perform_weight_sync(broadcast_refs, vllm_engines, actor_manager, *, progress=False, inflight_updates=False):
    results, _ = utils.ray_get_with_progress(broadcast_refs)
    if not inflight_updates:
        utils.ray_get_with_progress(itertools.chain.from_iterable(results))
    utils.ray_get_with_progress([engine.wake_up.remote() for engine in vllm_engines])
    return {"time/weight_sync": 9.0}, results
