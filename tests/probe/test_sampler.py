"""The sampler, step by step, on the heartbeat's stand-ins."""

import pickle
import sys
import threading
import types

import pytest

from fr_exporter.backends import NCCL
from fr_exporter.probe.rank import sampler
from fr_exporter.probe.torch import callsites
from fr_exporter.probe.torch.captures import captures
from fr_exporter.probe.torch.groups import GroupBackend
from fr_exporter.probe.torch.replays import Replays
from tests.probe.test_heartbeat import NCCL2, Rank


class Sampled(Rank):
    latest, taken, number = None, 0, 0

    def read(self):
        return self.parts, {part.key: self.number for part in self.parts if self.number}

    def entries(self, backend):
        self.taken += 1
        return pickle.dumps({"entries": []})

    entries_with_frames = entries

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


class Graph:
    def capture_begin(self, refused=False):
        if refused:
            raise RuntimeError("refused")

    def capture_end(self):
        pass

    def replay(self):
        pass


@pytest.fixture
def older(rank, monkeypatch):
    """On the older NCCL backend, with one thread: those of other tests would cause a look for a background group."""
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    rank.parts = [GroupBackend(NCCL, None, {"name": "0", "id": 0})]
    captures.reset()
    yield rank
    captures.reset()


def samples_in_a_stall(rank, sampling, seconds=10):
    rank.call()
    before = rank.taken
    for _ in range(int(seconds / 0.4)):
        rank.tick()
        sampling.consider()
        if sampling._wake.is_set():
            sampling._wake.clear()
            sampling._step()
    return rank.taken - before


def capture():
    captures.begin(graph := Graph())
    captures.end(graph)


def test_never_means_no_sample_of_a_stall_either(rank, monkeypatch):
    monkeypatch.setenv("FR_EXPORTER_SAMPLE", "never")
    assert samples_in_a_stall(rank, sampler.Sampler(rank.heartbeat)) == 0


@pytest.fixture(params=[("cuda", "CUDAGraph"), ("accelerator", "Graph")], ids=str)
def graph_class(request, monkeypatch):
    module, name = request.param
    graph_class = type(name, (Graph,), {})
    for other in ("torch", "torch.cuda", *callsites._GRAPH_CLASSES):
        monkeypatch.setitem(sys.modules, other, types.SimpleNamespace(_C=None, is_initialized=bool))
    monkeypatch.setitem(sys.modules, f"torch.{module}.graphs", types.SimpleNamespace(**{name: graph_class}))
    return graph_class


def test_the_replays_of_a_graph_that_holds_a_collective_are_counted(older, graph_class):
    replays, graph = Replays(older, None), graph_class()
    callsites.watch_graphs(lambda: types.SimpleNamespace(gpu=types.SimpleNamespace(replays=replays, on=False)))
    graph.capture_begin()
    older.number += 1
    graph.capture_end()
    for _ in range(3):
        graph.replay()
    assert {key: lane.count for key, lane in replays.lanes.items()} == {"nccl:0": 3}


def test_a_stall_is_sampled_only_once_the_capture_has_ended(older, graph_class):
    callsites.watch_graphs(lambda: None)
    sampling, graph = sampler.Sampler(older.heartbeat), graph_class()
    with pytest.raises(RuntimeError):
        graph.capture_begin(refused=True)
    assert not captures.active
    graph.capture_begin()
    assert samples_in_a_stall(older, sampling) == 0
    graph.capture_end()
    sampling._step()
    assert older.latest["progress"] == older.heartbeat.progress


@pytest.mark.parametrize(("fixture", "busy"), [("rank", False), ("older", True)])
def test_only_a_sample_that_can_block_excuses_a_silence_that_begins_in_it(request, fixture, busy):
    rank, seen = request.getfixturevalue(fixture), set()
    entries = rank.entries
    rank.entries_with_frames = lambda backend: seen.add(rank.sections["pulse"]["busy"]) or entries(backend)
    samples_in_a_stall(rank, sampler.Sampler(rank.heartbeat))
    assert (seen, rank.sections["pulse"]["busy"]) == ({busy}, False)


def test_a_capture_that_begins_after_the_check_waits_for_the_sample(older):
    graph = Graph()
    with captures.sampling() as allowed:
        (job := threading.Thread(target=captures.begin, args=(graph,))).start()
        job.join(0.7)  # longer than it waits for a query
        assert (allowed, job.is_alive()) == (True, True)
    job.join()
    with captures.querying() as allowed:
        assert not allowed


def test_a_blocked_query_rules_out_a_sample_but_not_a_capture(older):
    with captures.querying():
        assert samples_in_a_stall(older, sampler.Sampler(older.heartbeat), seconds=2.1) == 0
        capture()


def test_after_a_capture_only_a_long_stall_is_sampled(older):
    sampling = sampler.Sampler(older.heartbeat)
    assert samples_in_a_stall(older, sampling, seconds=3) == 1
    capture()
    assert [samples_in_a_stall(older, sampling, seconds) for seconds in (3, 7)] == [0, 1]


@pytest.mark.parametrize("cause", ["capture", "destroyed group", "capture in a thread that has ended"])
def test_no_sample_is_taken_while_the_ring_may_point_to_freed_events(older, monkeypatch, cause):
    monkeypatch.setenv("TORCH_NCCL_CUDA_EVENT_CACHE", str(int("thread" in cause)))
    sampling = sampler.Sampler(older.heartbeat)
    assert samples_in_a_stall(older, sampling) == 1
    if cause == "destroyed group":
        older.counters[7] = (5, -1, 4)
    elif cause == "capture":
        capture()
    else:
        (thread := threading.Thread(target=capture)).start()
        thread.join()
    assert samples_in_a_stall(older, sampling) == 0
    older.number += older.ring_size() + 1
    assert samples_in_a_stall(older, sampling) == 1


@pytest.mark.parametrize(("cache", "samples"), [("0", 0), ("1", 1)])
def test_without_a_watchdog_a_sample_needs_the_event_cache(older, monkeypatch, cache, samples):
    monkeypatch.setenv("TORCH_NCCL_BLOCKING_WAIT", "1")
    monkeypatch.setenv("TORCH_NCCL_CUDA_EVENT_CACHE", cache)
    assert samples_in_a_stall(older, sampler.Sampler(older.heartbeat)) == samples
