import pytest

from fr_exporter.probe.rank.allowance import Allowance

MARK, BARE = 8e-6, 3e-6


def run(calls_a_second, seconds, allowance=None, start=0.0):
    """The share of the time that the hook took, and of the calls that got a mark, until it stood down."""
    allowance, spent, marked, calls = allowance or Allowance(start), 0.0, 0, int(calls_a_second * seconds)
    for call in range(calls):
        if allowance.overdrawn:
            break
        cost = BARE if allowance.resting else MARK
        spent, marked = spent + cost, marked + (not allowance.resting)
        allowance.spend(cost, start + call / calls_a_second)
    return spent / seconds, marked / calls, allowance.overdrawn


@pytest.mark.parametrize(
    ("rate", "marked", "stands_down"), [(100, (1, 1), False), (400, (0.3, 0.7), False), (5000, (0, 0.01), True)]
)
def test_the_hook_marks_all_then_some_then_leaves_and_keeps_to_its_share(rate, marked, stands_down):
    share, coverage, overdrawn = run(rate, 600)
    assert share < 0.0025
    assert marked[0] <= coverage <= marked[1]
    assert overdrawn == stands_down


def test_the_burst_with_which_a_job_begins_costs_it_no_marks():
    allowance = Allowance(0.0)
    assert run(20_000, 0.5, allowance)[1:] == (1, False)
    assert run(100, 60, allowance, start=0.5)[1:] == (1, False)
