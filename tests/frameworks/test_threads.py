"""Which thread's stack is read where a framework trains or loads in threads of its own."""

import contextlib
import os
import threading

from fr_exporter.probe.rank.callers import Callers
from fr_exporter.probe.rank.stack import read_stack
from tests.incidents.scene import SITE
from tests.support.rig import wait_for

GRAIN = f"{SITE}/grain/_src/python/dataset/transformations/prefetch.py"


def installed(file, name):
    """A function of that file that calls its argument."""
    exec(compile(f"def {name}(call): call()", file, "exec"), scope := {})
    return scope[name]


@contextlib.contextmanager
def parked(function, *, through=lambda wait: wait, name=None):
    done = threading.Event()
    (thread := threading.Thread(target=function, args=(through(done.wait),), name=name)).start()
    try:
        wait_for(lambda: [frame["name"] for frame in read_stack(thread.ident)["frames"][:2]] == ["wait"] * 2, "a wait")
        yield thread.ident
    finally:
        done.set()
        thread.join()


def dataset(wait):
    def read_shard():
        wait()

    return read_shard


def test_a_rank_that_waits_for_grain_shows_the_thread_that_is_in_the_scripts_dataset():
    with (
        parked(installed(GRAIN, "_put_iterator_elements_in_buffer")),
        parked(installed(GRAIN, "_getitem"), through=dataset),
        parked(installed(GRAIN, "__next__")) as training,
        parked(installed(f"{SITE}/wandb/run.py", "log")) as elsewhere,
    ):
        stack = read_stack(training)
        assert "worker_frames" not in read_stack(elsewhere)
    assert (stack["worker"], stack["worker_frames"][2]["name"]) == (os.getpid(), "read_shard")


def test_ray_trains_thread_is_read_before_it_has_called_a_collective():
    callers = Callers()
    with parked(installed("/work/train.py", "loop"), name="TrainingThread(loop)") as training:
        assert callers.to_read() == training
    assert callers.to_read() == threading.get_ident()
