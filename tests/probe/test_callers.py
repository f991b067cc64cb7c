"""Which thread trains, and what a background thread's group does to the progress."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fr_exporter.probe.rank.callers import Callers
from fr_exporter.probe.rank.movement import StillGroups
from tests.probe.test_heartbeat import NCCL2, Rank


def learnt(order, wait):
    """`order` has the calls: "m" for this thread's in the default group, "w" for a worker's in group 1. They are looked
    at while this thread waits for the worker in the given way."""
    callers, main = Callers(), threading.get_ident()
    done = threading.Lock()

    def work():
        threads = {"m": (main, 0), "w": (threading.get_ident(), 1)}
        entries = [
            {"thread_id": str(thread), "thread_name": "", "pg_id": group, "process_group": (str(group), "")}
            for thread, group in map(threads.get, order)
        ]
        (sampler := threading.Timer(0.2, callers.learn, ({NCCL2: pickle.dumps({"entries": entries})}, True))).start()
        sampler.join()
        done.release()

    done.acquire()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(work)
        future.result() if wait == "future" else done.acquire()
    return "main" if callers.training == main else "worker", list(callers.background["nccl2"].values())


@pytest.mark.parametrize(
    ("order", "wait", "expected"),
    [
        ("mwmw", "stuck", ("main", ["1"])),
        ("mww", "stuck", ("main", ["1"])),
        ("mwmw", "future", ("main", ["1"])),
        ("mww", "future", ("worker", [])),
    ],
)
def test_a_worker_that_took_over_the_training_is_no_background_thread(order, wait, expected):
    assert learnt(order, wait) == expected


def test_idle_time_goes_back_to_the_training_threads_last_call_once_a_background_group_is_known():
    rank = Rank()
    rank.make_group(NCCL2._replace(events=""))
    rank.call()
    for number in range(10):
        if number == 6:
            rank.heartbeat.counters.callers.background = {"nccl2": {1: "1"}}
            progress = rank.tick(0)["progress"]
        rank.counters[1] = (number, -1, number)
        pulse = rank.tick()
    assert (pulse["idle"], pulse["progress"]) == (pytest.approx(3.6), progress)


def test_a_group_that_pauses_in_every_step_is_looked_at_once_and_again_when_it_hangs():
    groups, looks = StillGroups(), []
    for now in range(100):
        changed_at = {"data": min(now // 4 * 4, 60), "tensor": now}
        if groups.look_is_due(changed_at, now, 2):
            groups.looked(changed_at, now, 2)
            looks.append(now)
    assert looks == [2, 68]
