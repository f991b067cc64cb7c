"""What the probe shares with the job in its process: signals, the garbage collector and the CUDA runtime."""

import ctypes
import gc
import signal
from unittest import mock

import pytest

from fr_exporter import probe
from fr_exporter.probe.rank.gc_pause import collector_paused
from fr_exporter.probe.torch.cuda import Runtime
from tests.support.records import recording, run_script


class Preempted(Exception):
    pass


def stop(number, frame):
    raise Preempted


def stop_with_any_arguments(*_):
    raise Preempted


class Interrupted:
    def __float__(self):
        signal.raise_signal(signal.SIGUSR1)
        return 1.0


@pytest.mark.parametrize("handler", [stop, stop_with_any_arguments])
def test_what_the_jobs_signal_handler_raises_inside_the_probe_reaches_the_job(tmp_path, handler):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with recording(tmp_path), pytest.raises(Preempted):
            probe.record_weight_sync(Interrupted())
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_what_the_job_does_to_the_collector_while_we_pause_it_stands():
    usual = gc.get_threshold()
    try:
        with collector_paused():
            collections = gc.get_stats()
            _many = [[] for _ in range(10 * usual[0])]
            assert gc.get_stats() == collections
            gc.disable()
        assert (gc.isenabled(), gc.get_threshold()) == (False, usual)
        with collector_paused():
            gc.set_threshold(123)
        assert gc.get_threshold() == (123, *usual[1:])
    finally:
        gc.enable()
        gc.set_threshold(*usual)


def test_a_child_that_is_forked_while_we_pause_the_collector_has_it_back(tmp_path):
    script = """
        import gc, os
        from fr_exporter.probe.rank.gc_pause import collector_paused
        usual = gc.get_threshold()
        with collector_paused():
            if os.fork() == 0:
                os._exit(not gc.isenabled() or gc.get_threshold() != usual)
        assert os.wait()[1] == 0
    """
    run_script(script, tmp_path)


def test_our_thread_chooses_the_ranks_device_before_any_other_call_to_cuda(monkeypatch):
    library = mock.Mock(
        **{f"{name}.return_value": 0 for name in ("cudaSetDevice", "cudaThreadExchangeStreamCaptureMode")}
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda _: library)
    Runtime(5)
    assert library.mock_calls[0] == mock.call.cudaSetDevice(5)
