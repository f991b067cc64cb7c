"""The three promises, at every second of simulated jobs, in one exporter and through a hub that loses sidecars."""

import os
import random

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.feeds.feed import world_of_probes
from fr_exporter.model.observation import Observation
from fr_exporter.model.sight import Coverage
from fr_exporter.model.verdict import State
from fr_exporter.monitor.worlds import WorldTracker
from fr_exporter.report.summary import summary
from tests.support.pods import TestHub, deal
from tests.support.story import blamed
from tests.support.timeline import FAULTS, START, TIMEOUT, Timeline

SEEDS = int(os.environ.get("PROPERTY_EXAMPLES", "400")) // 200
NAMED = ("stuck", "lock", "store", "engine", "save", "compile", "exit")


def in_one_exporter(timeline, rng):
    tracker = WorldTracker(Policy())
    while True:
        world = world_of_probes(timeline.tick().values(), timeline.size, Coverage.OUT_OF_SCOPE)
        yield tracker.update(Observation("llama", "w", "probe", world, started_at=1.0))


def through_a_hub(timeline, rng, lost_after=None):
    pods = deal(timeline.tick(), timeline.size, [[n, n + 1] for n in range(0, timeline.size, 2)])
    hub, lost = TestHub(pods), rng.sample(pods, rng.randint(1, len(pods)))
    while True:
        ranks = timeline.tick()
        for pod in pods:
            pod.ranks = [ranks[rank.rank] for rank in pod.ranks]
            pod.down = "does not answer" if lost_after and pod in lost and timeline.now > START + lost_after else ""
        yield hub.job(timeline.now)


def losing_sidecars(timeline, rng):
    return through_a_hub(timeline, rng, lost_after=rng.randint(25, 60))


@pytest.mark.parametrize("watch", [in_one_exporter, through_a_hub, losing_sidecars])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_promises_hold_at_every_second(fault, watch):
    for seed in range(SEEDS):
        timeline = Timeline(seed, fault)
        jobs = watch(timeline, random.Random(seed))
        for _ in range(TIMEOUT + 30):
            job = next(jobs)
            verdict, held_for = job.verdict, timeline.held_for
            about = (seed, held_for, summary(job))
            assert blamed(verdict).keys() <= timeline.at_fault, about
            assert not (verdict.act and (timeline.resumes_after or fault == "none")), about
            if held_for is None:
                assert watch is losing_sidecars or verdict.state is State.HEALTHY, about
                continue
            in_sight = len(job.world.ranks) == timeline.size
            # With the ranks that wait out of sight, a loop cannot be told from training.
            if held_for > (37 if fault == "loop" else 12) and (in_sight or fault != "loop"):
                assert verdict.state is not State.HEALTHY, about
            if held_for > 12 and fault in NAMED:
                assert verdict.culprits, about
            if held_for > TIMEOUT / 2 + 2 and watch is not losing_sidecars and not timeline.resumes_after:
                assert verdict.due or fault == "all stuck", about
