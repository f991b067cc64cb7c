import importlib
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from fr_exporter.model.records import Records
from fr_exporter.probe.sources.open_instruct_hook import watch_open_instruct
from tests.support.records import recorded, recording, run_script
from tests.support.rig import wait_for

STAND_INS = Path(__file__).parent / "stand_ins"


class Ref(Future):
    def future(self):
        return self

    def resolved(self, result=()):
        self.set_result(result)
        return self


@pytest.fixture
def grpo_utils(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(STAND_INS)
    with recording(tmp_path), mock.patch.dict(sys.modules):
        yield importlib.import_module("open_instruct.grpo_utils")


def test_a_sync_is_recorded_with_the_broadcasts_times_and_shows_whom_it_awaits(grpo_utils, tmp_path):
    watch_open_instruct(grpo_utils)
    refs, waking = [Ref().resolved([Ref().resolved()]), Ref(), Ref().resolved()], Ref()
    engines = [SimpleNamespace(wake_up=SimpleNamespace(remote=lambda: waking))]

    def awaits(*actors):
        wait_for(lambda: [sync.awaited for sync in recorded(tmp_path).running_syncs] == [actors], actors)

    with ThreadPoolExecutor() as pool:
        sync = pool.submit(grpo_utils.perform_weight_sync, refs, vllm_engines=engines, actor_manager=None)
        awaits("1")
        grpo_utils.utils.ray_get_with_progress([Ref().resolved()] * 9)  # another thread's wait is no part of it
        refs[1].resolved()
        awaits("engine-0")
        waking.resolved()
    assert sync.result() == ({"time/weight_sync": 9.0}, [ref.result() for ref in refs])
    records = recorded(tmp_path)
    assert (records.weight_syncs.duration.total, records.running_syncs, records.drops) == (9.0, (), {})
    assert records.weight_syncs.last.stats == {"mean": 7 / 3, "min": 1.0, "max": 4.0, "median": 2.0}


def test_a_sync_that_is_stuck_in_an_engines_update_names_the_engine(grpo_utils, tmp_path):
    watch_open_instruct(grpo_utils)
    stuck = Ref()
    updates = [
        stuck if (parameter, engine) == (1, 2) else Ref().resolved() for parameter in range(4) for engine in range(3)
    ]
    engines = [SimpleNamespace(wake_up=SimpleNamespace(remote=lambda: Ref().resolved()))] * 3
    with ThreadPoolExecutor() as pool:
        sync = pool.submit(grpo_utils.perform_weight_sync, [Ref().resolved(updates), Ref().resolved()], engines, None)
        try:
            wait_for(lambda: [s.awaited for s in recorded(tmp_path).running_syncs] == [("engine-2",)], "the engine")
            assert not sync.done()
        finally:
            stuck.resolved()
    assert (sync.result()[0], recorded(tmp_path).drops) == ({"time/weight_sync": 9.0}, {})


def test_an_error_passes_through_and_is_counted(grpo_utils, tmp_path):
    watch_open_instruct(grpo_utils)
    ref, error = Ref(), OSError("the actor died")
    ref.set_exception(error)
    with pytest.raises(OSError, match="died") as raised:
        grpo_utils.perform_weight_sync([ref], [], None)
    assert (raised.value, recorded(tmp_path).weight_syncs.failures.count) == (error, 1)


def test_it_stands_down_where_a_signature_has_changed(grpo_utils, tmp_path, capfd):
    sync, wait = grpo_utils.perform_weight_sync, lambda refs: None
    grpo_utils.utils.ray_get_with_progress = wait
    watch_open_instruct(grpo_utils)
    assert (grpo_utils.perform_weight_sync, grpo_utils.utils.ray_get_with_progress) == (sync, wait)
    assert "its functions have changed" in capfd.readouterr().err


def test_a_result_of_another_shape_is_returned_and_dropped(grpo_utils, tmp_path):
    def changed(broadcast_refs, vllm_engines, actor_manager, *, progress=False, inflight_updates=False):
        return "something new"

    grpo_utils.perform_weight_sync = changed
    watch_open_instruct(grpo_utils)
    assert grpo_utils.perform_weight_sync([], [], None) == "something new"
    assert recorded(tmp_path) == Records(drops={"weight_sync": 1})


@pytest.mark.parametrize(("switch", "seconds"), [("1", 9.0), ("", None)])
def test_it_is_opt_in_and_attaches_once(tmp_path, switch, seconds):
    code = """
        from fr_exporter.probe import sources
        sources.attach(), sources.attach()
        from open_instruct.grpo_utils import perform_weight_sync
        perform_weight_sync([], [], None)
    """
    run_script(code, tmp_path, PYTHONPATH=STAND_INS, FR_EXPORTER_OPEN_INSTRUCT=switch)
    syncs = recorded(tmp_path).weight_syncs
    assert (syncs and syncs.duration.total) == seconds
