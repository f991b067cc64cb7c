"""When the exporter itself fails, what it last knew is not served as healthy."""

import contextlib
import threading
from dataclasses import replace

import pytest

from fr_exporter.collectors.exporter import FEED_AGE, UNJUDGED
from fr_exporter.collectors.registry import samples
from fr_exporter.feeds.settings import Settings
from fr_exporter.model.snapshot import View
from fr_exporter.monitor.monitor import Monitor
from fr_exporter.report.document import report
from tests.monitor.test_holding import observed, ranks_at
from tests.support.rig import wait_for

pytestmark = pytest.mark.logs_exceptions


class Scripted:
    name = "scripted"

    def __init__(self, *observations):
        self.poll = lambda _: View(observations)
        self.closed = threading.Event()

    def wait(self):
        self.closed.wait(0.02)

    def close(self):
        self.closed.set()


@contextlib.contextmanager
def watching(feed):
    monitor = Monitor(Settings(), [feed], stale_after=0.3)
    monitor.start()
    try:
        yield monitor
    finally:
        feed.close()
        monitor.stop()


def wait_for_states(monitor, states):
    def reached():
        snapshot = monitor.snapshot
        return [job.verdict.state.value for job in snapshot.jobs] == states and snapshot

    return wait_for(reached, lambda: f"{states}, not {report(monitor.snapshot)}", 30)


def test_a_world_that_the_judge_fails_on_is_not_healthy_and_the_others_keep_their_verdicts():
    well, hung = replace(observed(ranks_at(1, hung=False)), name="well"), observed(ranks_at(20))
    broken = replace(hung.world, groups={})
    feed = Scripted(hung, replace(well, name="other"), well)
    with watching(feed) as monitor:
        wait_for_states(monitor, ["desync", "healthy", "healthy"])
        feed.poll = lambda _: View((replace(hung, world=broken), replace(well, name="other", world=broken), well))
        snapshot = wait_for_states(monitor, ["desync", "no_data", "healthy"])
    assert "failed to judge" in report(snapshot)["jobs"][1]["summary"]
    assert (snapshot.jobs[0].verdict.lost, samples(snapshot)[UNJUDGED][0].value) == ({0, 1, 2, 3}, 2)


@pytest.mark.parametrize("fault", ["raises", "hangs"])
def test_the_worlds_of_a_feed_that_has_stopped_have_no_data_until_it_works_again(fault):
    feed, mended = Scripted(observed(ranks_at(1, hung=False))), threading.Event()
    works = feed.poll
    with watching(feed) as monitor:
        wait_for_states(monitor, ["healthy"])
        feed.poll = (lambda _: 1 / 0) if fault == "raises" else (lambda _: mended.wait() and None)
        snapshot = wait_for_states(monitor, ["no_data"])
        (age,) = samples(snapshot)[FEED_AGE]
        assert (age.labels, age.value > 0.29) == (("scripted",), True)
        feed.poll = works
        mended.set()
        wait_for_states(monitor, ["healthy"])
