"""From the probe's blocks of arrivals to delays, for simulated GPUs that are looked at every 50 ms."""

import random
from bisect import bisect

import pytest

from fr_exporter.analysis.timings import accumulate
from fr_exporter.model.gpu import Arrivals
from fr_exporter.model.rank import Group, Rank
from fr_exporter.model.sight import Sight
from fr_exporter.model.timings import Timings
from fr_exporter.model.world import World
from fr_exporter.probe.rank.arrivals import Arrivals as Blocks

MESH = {"tp0": (0, 1), "tp1": (2, 3), "dp0": (0, 2), "dp1": (1, 3)}
GROUPS = {label: Group(label, "", members, on_device=True) for label, members in MESH.items()}
SECONDS = 120


def arrivals(dice, layers, work, slowness, since=0):
    """By rank: (group, number, when it was seen to arrive). A step is `layers` collectives in pairs, and one across."""
    clocks, counts, calls = [0.0] * 4, dict.fromkeys(MESH, 0), [[] for _ in range(4)]
    looks = [[0.0] for _ in range(4)]
    for own in looks:
        while own[-1] < 2 * SECONDS:
            own.append(own[-1] + 0.05 * dice.uniform(0.5, 1.5))
    while max(clocks) < SECONDS:
        for label in ["tp0", "tp1"] * layers + ["dp0", "dp1"]:
            counts[label] += 1
            for rank in MESH[label]:
                if "tp" in label:
                    clocks[rank] += (
                        work * dice.uniform(0.98, 1.02) * (slowness if rank == 2 and clocks[2] >= since else 1)
                    )
                after = bisect(looks[rank], clocks[rank])
                calls[rank].append((label, counts[label], sum(looks[rank][after - 1 : after + 1]) / 2))
            together = max(clocks[rank] for rank in MESH[label])
            for rank in MESH[label]:
                clocks[rank] = together
    return calls


def delays(calls, in_sight=range(4), error=0.0):
    """Each rank reports every 4 s, and rank 2 out of step with the others, on a clock that may be off by `error`."""
    totals, blocks = Timings(), [{label: Blocks() for label, members in MESH.items() if n in members} for n in range(4)]
    for now in range(4, SECONDS, 4):
        ranks = {}
        for number in in_sight:
            at = now - 3 * (number == 2)
            for label, count, time in (call for call in calls[number] if at - 4 <= call[2] < at):
                blocks[number][label].add(count, time)
            said = {label: found for label, own in blocks[number].items() if (found := own.published(at))}
            said = {g: Arrivals(at, b["first"], b["stride"], tuple(b["times"]), 0.05) for g, b in said.items()}
            off = error * (number == 2)
            ranks[number] = Rank(number, now, 0.0, arrivals=said, sight=Sight(now - off, now + off, watched=True))
        world = World(4, ranks, GROUPS)
        totals = accumulate(world, totals)
        assert accumulate(world, totals).delays == totals.delays  # nothing is counted twice
    return totals.delays


@pytest.mark.parametrize(("layers", "work", "slowness"), [(1, 0.1, 5), (1, 0.5, 1.2), (20, 0.01, 2)])
def test_the_slow_rank_has_the_delay_and_its_partner_that_passes_it_on_has_none(layers, work, slowness):
    found = delays(arrivals(random.Random(1), layers, work, slowness))
    assert found[2] >= 0.9 * sum(found.values())
    assert found[2] == pytest.approx(SECONDS * (1 - 1 / slowness), rel=0.3)


@pytest.mark.parametrize("error", [0, 0.005, 0.1])
@pytest.mark.parametrize("since", range(30, 38))
def test_the_partner_is_not_charged_as_a_rank_turns_slow_nor_where_the_clocks_hide_that_rank(since, error):
    found = delays(arrivals(random.Random(since), 1, 0.03, 4, since), error=error)
    assert found[3] < 0.1
    assert (found[2] > 40) is (error < 0.1)


@pytest.mark.parametrize(("layers", "work"), [(1, 0.1), (1, 1.0), (50, 0.005)])
def test_no_rank_stands_out_in_an_even_job(layers, work):
    assert max(delays(arrivals(random.Random(2), layers, work, 1)).values()) < 0.01 * SECONDS


def test_a_rank_passes_a_delay_on_also_when_only_its_other_group_has_news():
    def world(blocks):
        """Rank 2 is 0.4 s late for rank 3, which is then as late for rank 1."""
        late = {(2, "tp1"): 0.4, (2, "dp0"): 0.4, (3, "dp1"): 0.4}
        ranks = {}
        for number in range(4):
            said = {
                label: Arrivals(100, 0, 1, tuple(n - 50 + late.get((number, label), 0) for n in range(count)), 0.05)
                for label, count in blocks.items()
                if number in MESH[label]
            }
            ranks[number] = Rank(number, 100, 0.0, arrivals=said, sight=Sight.at(100, watched=True))
        return World(4, ranks, GROUPS)

    totals = accumulate(world({"tp0": 20, "tp1": 20, "dp0": 19, "dp1": 19}), Timings())
    totals = accumulate(world(dict.fromkeys(MESH, 20)), totals)
    assert totals.delays == {0: 0, 1: 0, 2: pytest.approx(8, abs=0.41), 3: 0}


def test_a_rank_that_may_have_waited_out_of_sight_is_not_charged():
    assert not delays(arrivals(random.Random(3), 1, 0.1, 5), in_sight=(1, 3))


def test_blocks_begin_afresh_after_calls_without_a_mark():
    blocks = Blocks()
    for number in (1, 2, 3, 7, 8, 8, 9):
        blocks.add(number, float(number))
    assert blocks.published(10) == {"first": 6, "stride": 1, "times": [-3, -2]}
