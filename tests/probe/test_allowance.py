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


def steps(allowance, *, waits, seconds=120, rate=5000):
    """Steps of half a second in which the GPU catches up only at the start. Returns the share of them that was marked,
    and of the time that the hook took."""
    marked, spent = 0, 0.0
    for step in range(2 * seconds):
        if allowance.overdrawn and allowance.may_renew(step / 2):
            allowance.renew(step / 2)
        for call in range(0 if allowance.overdrawn else rate // 2):
            now, cost = step / 2 + call / rate, BARE if allowance.resting else 25e-6
            behind = call > 2 and not allowance.resting and allowance.is_short(now)
            allowance.spend(cost, now, gpu_is_behind=behind)
            spent += cost
            if allowance.overdrawn:
                break
        marked += not allowance.resting
        allowance.waited_for_the_gpu(waits * (not allowance.resting))
    return marked / (2 * seconds), spent / seconds


def test_a_busy_job_that_waits_for_its_gpu_keeps_all_its_marks():
    assert steps(Allowance(0.0), waits=0.1)[0] == 1


def test_a_gpu_that_is_behind_makes_nothing_free_if_the_cpu_never_waits_for_it():
    assert steps(Allowance(0.0), waits=0, seconds=1200)[1] < 0.0025


def test_marks_come_back_twenty_seconds_after_a_burst_and_later_after_each_failed_try():
    allowance, now, absences = Allowance(0.0), 0.0, []
    for _ in range(7):
        while not allowance.overdrawn:
            allowance.spend(MARK, now := now + 1e-4)
        absences.append(next(seconds for seconds in range(1000) if allowance.may_renew(now + seconds)))
        allowance.renew(now := now + absences[-1])
    assert absences == pytest.approx([20, 40, 80, 160, 320, 600, 600], abs=1)


def test_a_long_pause_without_calls_does_not_forgive_the_time_before_it():
    allowance = Allowance(0.0)
    for call in range(10_000):
        allowance.spend(25e-6, call / 5000, gpu_is_behind=True)
    allowance.spend(25e-6, 30.0)
    assert allowance.resting
