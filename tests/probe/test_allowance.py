import pytest

from fr_exporter.probe.rank.allowance import Allowance
from fr_exporter.probe.rank.budget import MARKS_SHARE, TRIES_SHARE

MARK, AT_ONCE = 10e-6, 10


class Rank:
    """Calls at an even rate, and keeps count of what the marks take."""

    def __init__(self, now=0.0):
        self.allowance, self.now, self.tries = Allowance(now), now, []

    def run(self, rate, seconds, *, behind=0, wait=0.0):
        """In steps of half a second, with the GPU `behind` for all but so many calls of each, and a `wait` at the end.
        Returns the share of the calls that were marked, and of the time that the marks took."""
        allowance, marked, calls = self.allowance, 0, rate // 2
        for _ in range(int(2 * seconds)):
            if allowance.overdrawn and self.now >= allowance.next_try(self.now):
                self.tries.append(allowance.next_try(self.now))
                allowance.renew(self.now)
            for call in range(0, calls, AT_ONCE):
                if allowance.overdrawn:
                    break
                is_behind = bool(behind) and call >= behind and allowance.is_short
                allowance.spend_on_calls(AT_ONCE, MARK, self.now + call / rate, is_behind)
                marked += AT_ONCE
            if allowance.needs_waits:
                allowance.waited_for_the_gpu(wait)
            self.now += 0.5
        return marked / (rate * seconds), marked * MARK / seconds


def test_a_job_that_can_afford_its_marks_keeps_them_all_and_is_not_watched_for_waits():
    rank = Rank()
    assert rank.run(140, 600) == (1, pytest.approx(0.0014))
    assert not rank.allowance.needs_waits


@pytest.mark.parametrize(("rate", "most"), [(200, MARKS_SHARE), (1000, 1.3 * TRIES_SHARE), (5000, 1.3 * TRIES_SHARE)])
def test_a_job_that_cannot_pays_for_little_more_than_its_tries(rate, most):
    rank = Rank()
    rank.run(rate, 300)
    assert 0.9 * TRIES_SHARE < rank.run(rate, 1600)[1] < most


def test_the_burst_with_which_a_job_begins_costs_it_no_marks():
    rank = Rank()
    assert (rank.run(18_000, 0.5)[0], rank.run(100, 60)[0]) == (1, 1)


@pytest.mark.parametrize(("rate", "wait"), [(1000, 0.01), (5000, 0.015), (20_000, 0.015)])
def test_a_busy_job_that_waits_for_its_gpu_keeps_all_its_marks(rate, wait):
    """A launch queue is short, so the wait at the step's end can be less than what the marks took in the step."""
    assert Rank().run(rate, 60, behind=10, wait=wait)[0] == 1


def test_a_gpu_that_is_behind_makes_nothing_free_if_the_cpu_never_waits_for_it():
    rank = Rank()
    rank.run(1000, 300, behind=10)
    assert rank.run(1000, 3600, behind=10)[1] < 1.5 * TRIES_SHARE


def test_ranks_try_again_together_and_later_after_each_failed_try():
    ranks = [Rank(1000.0), Rank(1003.0)]
    for rank in ranks:
        rank.run(5000, 300)
    assert ranks[0].tries == ranks[1].tries == [1020, 1040, 1120, 1200, 1280]


@pytest.mark.parametrize(("burst", "absence"), [(3, 25), (600, 100)])
@pytest.mark.parametrize("after", [{"rate": 100}, {"rate": 5000, "behind": 10, "wait": 0.02}], ids=["calm", "busy GPU"])
def test_marks_come_back_for_good_after_a_burst(burst, absence, after):
    rank = Rank()
    assert rank.run(5000, burst)[0] < 1
    rank.run(seconds=absence, **after)
    assert rank.run(seconds=60, **after)[0] == 1
