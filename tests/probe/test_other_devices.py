"""The GPU watch on ROCm and on a GPU that has failed, over a stand-in for torch and the CUDA runtime."""

import ctypes
import json
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from fr_exporter.model.rank import Rank
from fr_exporter.model.sight import Sight
from fr_exporter.probe.rank.gpu_watch import GpuWatch
from fr_exporter.recorder.live.gpu import read_reading, with_gpu
from tests.support.records import recording, writers
from tests.support.rig import wait_for


def watch(monkeypatch, folder, library, hip=None):
    """Returns the reading of a rank that stands still, and its drops."""
    torch = mock.Mock(**{"version.hip": hip, "cuda.device_count.return_value": 1})
    torch._C._distributed_c10d = None
    torch.cuda.get_device_properties.return_value.uuid = "0a"
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "torch.cuda", torch.cuda)
    monkeypatch.setattr(ctypes, "CDLL", lambda _: library)
    with recording(folder):
        gpu = GpuWatch(None, {"epoch": 1})
        gpu.beat(1, 5.0, may_record=True)
        wait_for(lambda: gpu.uuid == "GPU-0a", "the first look")
        gpu.stop()
        drops = [json.loads(writer.file.sections["drops"].payload) for writer in writers(folder)]
        return gpu.reading(1), drops


def failing(code):
    return SimpleNamespace(cudaSetDevice=lambda _: code)


def test_on_rocm_it_calls_no_runtime_and_prints_nothing(monkeypatch, tmp_path, capfd):
    assert watch(monkeypatch, tmp_path, object(), hip="7.0") == ({"marks": "rocm", "stream": "unknown"}, [])
    assert capfd.readouterr().err == ""


def test_a_sticky_error_is_the_devices_in_the_log_and_in_the_verdicts_words(monkeypatch, tmp_path, capfd):
    reading, drops = watch(monkeypatch, tmp_path, failing(214))
    said = capfd.readouterr().err
    assert "GPU has failed with CUDA error 214, an uncorrectable ECC error" in said
    assert ("not affected" in said, drops) == (False, [])
    rank = with_gpu(
        Rank(3, 0, 5, sight=Sight.at(0)),
        None,
        read_reading(reading | {"epoch": 1, "progress": 1, "since": 0}),
        exact=True,
    )
    assert rank.gpu.blind == "the GPU of rank 3 has failed with CUDA error 214, an uncorrectable ECC error"


@pytest.mark.parametrize("code", [1, 101])
def test_any_other_error_is_the_probes_own(monkeypatch, tmp_path, code):
    assert watch(monkeypatch, tmp_path, failing(code)) == ({"marks": "failed", "stream": "unknown"}, [{"gpu": 1}])
