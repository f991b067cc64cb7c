"""The sampler, step by step, on the heartbeat's stand-ins."""

import pickle

import pytest

from fr_exporter.probe.rank import sampler
from tests.probe.test_heartbeat import NCCL2, Rank


class Sampled(Rank):
    latest = None

    def entries(self, backend):
        return pickle.dumps({"entries": []})

    def publish_sample(self, data):
        self.latest = pickle.loads(data)


@pytest.fixture
def rank(monkeypatch):
    rank = Sampled()
    rank.heartbeat.identity |= {"rank": 0, "world": "w", "dump_path": ""}
    monkeypatch.setattr(sampler, "channel", rank)
    rank.make_group(NCCL2._replace(events=""))
    return rank


def test_a_look_at_a_new_group_leaves_the_exporter_with_a_sample_of_the_stall(rank):
    rank.call(finished=False)
    progress = rank.tick(5)["progress"]
    sampling, published = sampler.Sampler(rank.heartbeat), []
    for _ in range(3):
        sampling._step()
        published.append(rank.latest["progress"])
    assert published == [progress] * 3
