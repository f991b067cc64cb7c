"""Ranks agree on a label through a real store, which here outlives their attempts as torchrun's does."""

import queue
import threading

import pytest

from fr_exporter.probe.torch import label
from fr_exporter.probe.torch.label import Agreement
from tests.support.rig import library

pytestmark = pytest.mark.slow


@pytest.fixture
def store(monkeypatch, tmp_path):
    library("torch")
    from torch.distributed import PrefixStore, TCPStore

    monkeypatch.setenv("FR_EXPORTER_STATS_DIR", str(tmp_path))
    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "0")
    return PrefixStore("default_pg", TCPStore("127.0.0.1", 0, is_master=True))


def attempt(store, *ranks):
    return {Agreement(store, rank, 4, first_world=True).reach() for rank in ranks}


def test_each_attempt_has_one_label_of_its_own_whoever_comes_first_and_whatever_the_agents_count(store):
    attempts = [attempt(store, *order) for order in ((0, 1, 2, 3), (3, 2, 1, 0), (2, 0, 3, 1))]
    assert [[own.restarts for own in labels] for labels in attempts] == [["0"], ["1"], ["2"]]
    assert len({own.world for labels in attempts for own in labels}) == 3


def test_a_rank_that_missed_an_attempt_moves_to_its_peers_label(store, monkeypatch):
    (old,) = attempt(store, 0, 1, 3)
    monkeypatch.setattr(label, "_LOOKS_AGAIN", (0.01,) * 6000)
    with monkeypatch.context() as under_torchrun:
        under_torchrun.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
        late, labels = Agreement(store, 2, 4, first_world=True), queue.Queue()
    late.reach()
    late.follow(labels.put)
    (new,) = attempt(store, 0, 1, 3)
    assert [labels.get(timeout=60), labels.get(timeout=60)] == [old, new]
    late.stop()


def test_a_store_that_hangs_holds_up_nothing_and_its_late_answer_counts(store, monkeypatch):
    class TCPStore:
        add = store.add

        def compare_set(self, *arguments):
            answers.wait()
            return store.compare_set(*arguments)

    answers, labels = threading.Event(), queue.Queue()
    (agreed,) = attempt(store, 0)
    monkeypatch.setattr(label, "_PATIENCE_SECONDS", 0.01)
    slow = Agreement(TCPStore(), 1, 4, first_world=True)
    guess = slow.reach()
    slow.follow(labels.put)
    answers.set()
    assert [labels.get(timeout=60), labels.get(timeout=60)] == [guess, agreed]
