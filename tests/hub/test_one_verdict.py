"""For any simulated job, and any way of dealing its ranks to sidecars, the hub says what one exporter would."""

import os
import random
from dataclasses import replace

import pytest

from fr_exporter.analysis.timings import accumulate
from fr_exporter.model.timings import Timings
from fr_exporter.model.verdict import Cause
from tests.support.pods import TestHub, alone, deal, seen_at, simulated_live
from tests.support.story import Story, world_of

EXAMPLES = int(os.environ.get("PROPERTY_EXAMPLES", "200"))


def essence(job):
    verdict = job.verdict
    # Of two calls that a rank missed within a round trip of each other, either may be quoted.
    culprits = [(culprit.rank, culprit.cause, job.world.ranks[culprit.rank].stack) for culprit in verdict.culprits]
    return verdict.state, culprits, verdict.suspects, verdict.waiting, set(verdict.mismatches), verdict.activity


def test_the_hub_agrees_with_one_exporter_whatever_the_pods_and_their_clocks():
    causes = set()
    for seed in range(EXAMPLES):
        dice = random.Random(seed)
        ranks, size, now = simulated_live(seed, dice)
        if not ranks:
            continue
        numbers = dice.sample(sorted(ranks), len(ranks))
        count = dice.randint(1, len(numbers))
        pods = deal(ranks, size, [numbers[first::count] for first in range(count)])
        for pod in pods:
            pod.ahead = dice.choice([0, dice.uniform(-600, 600)])
        whole = alone(ranks.values(), size)
        assert essence(TestHub(pods).job(now)) == essence(whole), f"seed {seed}"
        causes |= {culprit.cause for culprit in whole.verdict.culprits}
    assert causes == set(Cause)


def test_skew_is_measured_across_pods_whose_clocks_differ():
    story = Story(4, backend="gloo")
    for _ in range(50):
        story.now += 1.0
        for rank in range(4):
            late = 0.5 * (rank == 2)
            story[rank].finish(story[rank].collective("default_pg", "all_reduce", story.now + late), story.now + 0.5)
    world = world_of(story.dumps(waited=1))
    now = story.now + 1
    ranks = {
        n: replace(seen_at(r, now, moving=True), groups=tuple(world.groups.values())) for n, r in world.ranks.items()
    }
    pods = deal(ranks, 4, [[0, 1], [2, 3]])
    pods[0].ahead, pods[0].samples, pods[1].samples = 180, 1, 1
    hub = TestHub(pods)
    (skew,), (expected,) = hub.job(now).timings.skews.values(), accumulate(world, Timings()).skews.values()
    assert skew.total == pytest.approx(expected.total, abs=0.3)
    assert skew.total > 20
    assert list(hub.job(now + 1).timings.skews.values()) == [skew]
