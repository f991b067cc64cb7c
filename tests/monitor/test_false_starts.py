"""Which processes that have a launcher's variables, and no world, are shown as ranks."""

import json

import pytest

from fr_exporter.feeds.stats.file_reader import StatsFileReader
from fr_exporter.feeds.stats.starting import without_false_starts
from fr_exporter.stats.writer import StatsWriter


@pytest.fixture
def starting(tmp_path):
    def begin(pid, parent, launch, host="gpu-0"):
        """A process with a higher pid began later."""
        writers.append(writer := StatsWriter(str(tmp_path)))
        start = {"launch": launch, "rank": 0, "size": 2, "started": pid, "at": 100, "idle": 60, "entered": False}
        writer.write("process", json.dumps({"host": host, "pid": pid, "parent": parent, "started": pid}).encode())
        writer.write("start", json.dumps(start | {"stack": {"frames": [], "names": []}}).encode())
        tracked = StatsFileReader(writer.path)
        tracked.read(100, 100)
        tracked.gone_since = None  # a process cannot see a lock of its own
        return tracked

    writers = []
    yield begin
    for writer in writers:
        writer.close()


@pytest.mark.parametrize("parent", [1, 2], ids=["its child", "through a shell"])
def test_a_launcher_is_no_rank(starting, parent):
    launcher, rank = starting(1, 0, "of the pod"), starting(3, parent, "of the ranks")
    assert without_false_starts([launcher, rank], 100, 10) == [rank]


@pytest.mark.parametrize(("launch", "host"), [("one", "gpu-0"), ("another", "gpu-1")])
def test_a_rank_is_not_hidden_by_a_later_peer_or_by_another_hosts_job(starting, launch, host):
    ranks = [starting(2, 1, "one"), starting(3, 1, launch, host)]
    assert without_false_starts(ranks, 100, 10) == ranks
