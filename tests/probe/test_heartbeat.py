"""The heartbeat, tick by tick, with the clock, the recorder and the stats file passed in."""

import json

import pytest

from fr_exporter import backends
from fr_exporter.probe.channel import Channel, encode
from fr_exporter.probe.rank.counters import Counters
from fr_exporter.probe.rank.heartbeat import TICK_SECONDS, Clock, Heartbeat
from fr_exporter.probe.torch.groups import GroupBackend

NCCL2, GLOO = backends.find("nccl2"), backends.find("gloo")


class Rank(Channel):
    """Stands for torch's tables, its recorder, the clock and the stats file at once."""

    version, creating, failure = "2.16.0", False, None

    def __init__(self, capacity=1 << 20):
        super().__init__()
        self.capacity, self.sections, self.warnings = capacity, {}, []
        self.parts, self.counters, self.now, self.cpu = [], {}, 0.0, 0.0
        clock = Clock(lambda: self.now, lambda: self.now, lambda: 0.0, lambda: self.cpu)
        self.heartbeat = Heartbeat({"epoch": 1}, Counters(self, self, self, {}), self, clock)

    def make_group(self, backend=GLOO, problem=""):
        self.parts = [*self.parts, GroupBackend(backend, None, {"name": str(len(self.parts))}, problem)]

    def call(self, *, finished=True):
        enqueued, _, completed = self.counters.get(0, (0, -1, 0))
        self.counters[0] = (enqueued + 1, -1, completed + finished)

    def tick(self, times=1, *, after=TICK_SECONDS):
        for _ in range(times):
            self.now += after
            self.heartbeat.tick()
        return self.sections["pulse"]

    def ring_size(self):
        return 2000

    def read(self):
        return self.parts, {}

    def status(self, rows):
        if self.failure:
            raise self.failure
        return {row.name: dict(self.counters) for row in rows}, True

    def publish(self, section, value):
        if len(text := encode(value)) > self.capacity:
            raise ValueError(f"{len(text)} bytes do not fit")
        self.sections[section] = json.loads(text)

    def warn(self, topic, message):
        self.warnings.append(message)


@pytest.fixture
def rank():
    rank = Rank(capacity=8000)
    rank.make_group()
    rank.call()
    rank.tick()
    return rank


def test_idle_time_runs_from_the_last_change_and_waiting_only_while_something_is_unfinished(rank):
    assert (rank.tick(5)["idle"], rank.tick(0)["waiting"]) == (pytest.approx(2), 0)
    rank.call(finished=False)
    assert rank.tick()["idle"] == 0
    assert (rank.tick(5)["idle"], rank.tick(0)["waiting"]) == (pytest.approx(2), pytest.approx(2.4))
    assert rank.sections["stack"]["progress"] == rank.sections["pulse"]["progress"]


def test_time_in_which_the_process_was_stopped_is_no_wait(rank):
    rank.call(finished=False)
    rank.tick(3)
    assert rank.tick(after=30)["idle"] == pytest.approx(3 * TICK_SECONDS)


def test_time_in_which_a_call_computed_with_the_gil_held_is_idle(rank):
    rank.cpu += 29
    assert rank.tick(after=30)["idle"] == pytest.approx(29)


def test_the_counters_are_left_alone_while_a_group_is_made(rank):
    rank.creating, rank.failure = True, AssertionError("read")
    assert rank.tick(10)["recorder"] == "on"
    assert rank.warnings == []


@pytest.mark.parametrize("section", ["rank", "pulse"])
def test_what_does_not_fit_is_reported_and_the_pulse_goes_on(rank, section):
    for number in range(1, 1000):
        rank.make_group() if section == "rank" else rank.counters.update({number: (1, -1, 1)})
    pulse = rank.tick(2)
    assert (pulse["at"], pulse["recorder"]) == (rank.now, "unavailable")
    assert "do not fit" in pulse["problem"]
    assert rank.sections["drops"]["probe"] > 0
    rank.parts, rank.counters = rank.parts[:1], {0: (9, -1, 9)}
    assert rank.tick()["recorder"] == "on"


def test_a_rank_whose_groups_never_fitted_is_still_announced():
    rank = Rank(capacity=8000)
    for _ in range(1000):
        rank.make_group()
    assert rank.tick()["recorder"] == "unavailable"
    assert rank.sections["rank"]["groups"] == []


def test_one_failed_read_is_forgiven_and_many_make_it_stand_down(rank):
    rank.failure = TypeError("changed")
    assert rank.tick()["recorder"] == "on"
    pulse = rank.tick(5)
    assert (pulse["at"], pulse["recorder"]) == (rank.now, "unavailable")
    assert "changed" in pulse["problem"]


@pytest.mark.parametrize(("backend", "recorder"), [(NCCL2, "unavailable"), (backends.find("mpi", True), "on")])
def test_beside_a_readable_backend_only_an_unreadable_device_makes_it_stand_down(rank, backend, recorder):
    rank.make_group(backend, "no recorder")
    assert rank.tick()["recorder"] == recorder
    assert "no recorder" in rank.warnings[0]
