import pytest

from fr_exporter.analysis.timings import MAX_KINDS, accumulate
from fr_exporter.model.timings import Timings
from tests.support.story import Story, world_of

MESH = {"tp": [[0, 1], [2, 3]], "dp": [[0, 2], [1, 3]]}
LATE = 0.05


def play(story, steps, *, clock_error=(0, 0, 0, 0)):
    """Rank 2 starts each step late. That makes rank 3 late for its own data-parallel group."""
    clocks = [story.now] * 4
    for _ in range(steps):
        clocks[2] += LATE
        for group, mesh in (*MESH.items(), ("default_pg", [range(4)])):
            for members in mesh:
                release = max(clocks[rank] for rank in members) + 0.002
                for rank in members:
                    entry = story[rank].collective(group, "all_reduce", clocks[rank] + clock_error[rank])
                    story[rank].finish(entry, release, release - clocks[rank] if story[rank].timing else None)
                    clocks[rank] = release + 0.01
    story.now = max(clocks)
    return story


def timings(story, before=None, **options):
    return accumulate(world_of(story.dumps(**options)), before or Timings())


def test_with_timing_no_shared_clock_is_needed():
    found = timings(play(Story(4, timing=True, **MESH), 11, clock_error=(3, -2, -1, 0.5)))
    durations = found.durations["all_reduce", "tp"]
    assert (sum(durations.counts), durations.total) == (44, pytest.approx(44 * 0.002 + 11 * LATE, abs=1e-3))
    assert found.skews["all_reduce", "tp"].total == pytest.approx(11 * LATE, abs=1e-3)


def test_durations_are_absent_without_timing():
    assert timings(play(Story(4, **MESH), 3)).durations == {}


def test_an_entry_in_two_dumps_counts_once_and_one_in_none_is_missed():
    story = play(Story(4, timing=True, **MESH), 4)
    first = timings(story)
    assert timings(story, first) == first
    second = timings(play(story, 2), first)
    assert (second.compared, second.missed) == (30, 0)
    assert sum(sum(histogram.counts) for histogram in second.durations.values()) == 4 * 3 * 6
    third = timings(play(story, 5), second, ring=6)
    assert (third.compared, third.missed) == (40, 15)


def test_op_names_cannot_grow_the_labels_without_bound():
    story = Story(2)
    for number in range(100):
        story.call(f"op_{number}")
    skews = timings(story).skews
    assert (len(skews), sum(sum(histogram.counts) for histogram in skews.values())) == (MAX_KINDS + 1, 100)
