"""Which rank went first, from the times between which each ended."""

from dataclasses import replace

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import End, Ending, Probe
from tests.support.story import Story, blamed, watched, world_of


def vanished(at):
    return End(Ending.VANISHED, at - 0.4, at + 0.4)


def ended(how, at):
    return End(Ending(how), at, at, "MemoryError")


def verdict(ends, waiting=(), waited=0.0, hidden=()):
    story = Story(4).run()
    story.call(by=list(waiting), finished=False)
    world = world_of(story.dumps())
    ranks = {n: replace(rank, idle_seconds=waited, probe=Probe(end=ends.get(n))) for n, rank in world.ranks.items()}
    ranks |= {number: replace(ranks[number], seen_at=end.latest) for number, end in ends.items()}
    ranks |= {number: replace(ranks[number], hidden_wait=HiddenWait.GPU) for number in hidden}
    return judge(watched(replace(world, ranks=ranks)), Policy())


@pytest.mark.parametrize(
    ("ends", "culprits", "suspects"),
    [
        ({2: vanished(5), 0: ended("lost_peer", 5), 1: ended("terminated", 5.1), 3: ended("terminated", 5.1)}, [2], ()),
        ({2: vanished(5), 0: vanished(9), 1: vanished(9), 3: vanished(9)}, [], ()),
        ({2: vanished(5), 0: vanished(5.1), 1: ended("lost_peer", 5.2), 3: ended("lost_peer", 5.2)}, [], (0, 2)),
        ({2: ended("crashed", 5), 0: ended("lost_peer", 5.1), 1: vanished(7), 3: vanished(7)}, [2], ()),
        ({rank: ended("crashed", 5 + rank / 10) for rank in range(4)}, [], (0, 1, 2, 3)),
        ({2: ended("terminated", 5), 0: ended("lost_peer", 5.1), 1: ended("lost_peer", 5.1)}, [2], ()),
        (
            {0: ended("lost_peer", 5), 1: ended("terminated", 5.1), 2: vanished(35), 3: ended("lost_peer", 5)},
            [],
            (1, 2),
        ),
        ({2: vanished(5)}, [], ()),
        ({2: ended("clean", 5)}, [], ()),
    ],
    ids=[
        "killed, then stopped by the launcher",
        "all finish by os._exit, one early",
        "two at once",
        "an exception of its own",
        "one bug on every rank",
        "one was sent SIGTERM",
        "all fell after a rank in another pod",
        "skipped its exit handlers, harming nobody",
        "finished early",
    ],
)
def test_the_order_of_ends(ends, culprits, suspects):
    found = verdict(ends)
    assert (blamed(found), found.suspects) == (dict.fromkeys(culprits, "dead"), suspects)


def test_a_rank_that_the_watchdog_aborts_while_it_waits_is_a_victim():
    assert blamed(verdict({0: vanished(5)}, waiting=[0, 1, 3], waited=600)) == {2: "absent"}


@pytest.mark.parametrize(("waited", "culprits", "suspects"), [(1, {0: "dead"}, ()), (100, {}, (0, 1, 2, 3))])
def test_a_crash_that_ends_a_long_wait_may_be_the_timeout_of_another_communicator(waited, culprits, suspects):
    ends = {0: ended("crashed", 5)} | {number: ended("terminated", 5.1) for number in (1, 2, 3)}
    found = verdict(ends, waited=waited, hidden=[0, 1, 3])
    assert (blamed(found), found.suspects) == (culprits, suspects)


def test_a_rank_that_waits_in_an_exit_handler_after_its_exception_is_dead():
    story = Story(4, at_exit=[range(4)]).run()
    story.call(by=[0, 1, 3], finished=False)
    story.call("barrier", "at_exit", by=[2], finished=False)
    world = watched(world_of(story.dumps(waited=30)))
    crashed = replace(world.ranks[2], probe=Probe(end=ended("crashed", story.now - 0.1)))
    assert blamed(judge(replace(world, ranks={**world.ranks, 2: crashed}), Policy())) == {2: "dead"}


def test_a_rank_that_crashes_as_it_waits_in_a_collective_is_a_victim():
    assert blamed(verdict({0: ended("crashed", 5)}, waiting=[0, 1, 3], waited=100)) == {2: "absent"}


def test_a_killed_rank_whose_peers_are_then_killed_as_they_wait():
    ends = {2: vanished(5), 0: vanished(9), 1: vanished(9), 3: vanished(9)}
    assert blamed(verdict(ends, waiting=[0, 1, 3], waited=1)) == {2: "dead"}


def test_peers_that_wait_for_a_killed_rank_name_it():
    assert blamed(verdict({2: vanished(5)}, waiting=[0, 1, 3], waited=11)) == {2: "dead"}
