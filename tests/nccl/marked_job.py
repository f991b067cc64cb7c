"""One rank that tries what the probe's hook could harm. It ends without destroying its group, and prints "done"."""

import argparse
import contextlib
import gc
import os
import signal
import sys
import threading
import time
import weakref
from unittest import mock

import torch
import torch.distributed as dist

from fr_exporter.probe.torch import lifecycle
from fr_exporter.probe.torch.captures import captures


class Event(torch._C._CudaEventBase):
    def __del__(self, write=os.write):
        write(1, b"an event of the probe's was freed\n")


def hook_calls(action):
    """How often torch calls the probe's hook meanwhile."""
    seen = []
    sys.settrace(lambda frame, *_: seen.append(frame.f_code.co_name))
    action()
    sys.settrace(None)
    return seen.count("_before_call")


def keeps_no_tensor():
    before, tensor = torch.cuda.memory_allocated(), torch.ones(1 << 16, device="cuda")
    reference = weakref.ref(tensor)
    assert hook_calls(lambda: dist.all_reduce(reference())) == 1
    del tensor
    while torch.cuda.memory_allocated() > before or reference() is not None:  # the backend lets go a moment later
        time.sleep(0.05)


def is_not_compiled():
    from torch._dynamo import convert_frame

    compiled, compile_frame = [], convert_frame._compile
    convert_frame._compile = lambda code, *args, **kwargs: compiled.append(code) or compile_frame(code, *args, **kwargs)

    @torch.compile(backend="eager")
    def step(tensor):
        dist.all_reduce(tensor, async_op=True).wait()  # a graph break, so it is called below the compiled function
        return tensor + 1

    step(torch.ones(4, device="cuda"))
    assert compiled
    assert not [code for code in compiled if "fr_exporter/probe" in code.co_filename], compiled


def leaves_a_capture_alone():
    """With marks that the GPU has not reached, which the probe would otherwise ask about all the while."""
    tensor, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    marks = lifecycle._state.session.gpu.marks
    torch.cuda._sleep(2_000_000_000)
    marks.put(())
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        events = len(marks.spare)
        dist.all_reduce(tensor)
        assert (len(marks.spare), marks.problem) == (events, "")
        time.sleep(0.5)
        graph.capture_end()
    graph.replay()
    torch.cuda.synchronize()


def goes_on_after_a_capture_that_torch_refuses():
    with contextlib.suppress(RuntimeError):
        torch.cuda.CUDAGraph().capture_begin()  # on the default stream
        raise AssertionError("it was not refused")
    assert not captures.active


def leaves_gloo_alone():
    group = dist.new_group(backend="gloo")
    assert hook_calls(lambda: dist.all_reduce(torch.ones(4), group=group)) == 0


def passes_on_what_a_signal_handler_raises():
    def time_out(number, frame):
        raise TimeoutError

    signal.signal(signal.SIGUSR1, time_out)
    interrupted = mock.Mock(side_effect=lambda _: signal.raise_signal(signal.SIGUSR1))
    with mock.patch("torch._C._cuda_getCurrentRawStream", interrupted), contextlib.suppress(TimeoutError):
        dist.all_reduce(torch.ones(4, device="cuda"))
        raise AssertionError("it was swallowed")
    assert lifecycle._state.session.gpu.marks.problem == ""


def survives_forks():
    for _ in range(3):
        dist.all_reduce(torch.ones(4, device="cuda"))
        if (child := os.fork()) == 0:
            gc.collect()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0


def marks_on_the_autograd_thread():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).cuda())
    for _ in range(3):
        model(torch.ones(4, device="cuda")).sum().backward()
    lanes = lifecycle._state.session.gpu.marks._hooked.values()
    assert {thread for lane in lanes for thread in lane.threads} - {threading.get_ident()}
    sys.kept_until_exit = model


def stands_down_and_comes_back():
    tensor, marks = torch.ones(4, device="cuda"), lifecycle._state.session.gpu.marks
    with mock.patch.object(captures, "is_pending", return_value=False):  # the GPU keeps up
        while hook_calls(lambda: dist.all_reduce(tensor)):
            for _ in range(500):
                dist.all_reduce(tensor)
    assert sys.getprofile() is None
    began = time.time()
    with mock.patch.object(marks.allowance, "next_try", return_value=began):
        while marks.problem:
            dist.all_reduce(tensor)
            time.sleep(0.05)
    assert hook_calls(lambda: dist.all_reduce(tensor)) == 1
    assert began <= marks.complete_since <= time.time()


def swallows_its_own_fault():
    torch._C._cuda_getCurrentRawStream = None
    dist.all_reduce(torch.ones(4, device="cuda"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--home")
    parser.add_argument("--checks", required=True)
    torch._C._CudaEventBase = Event
    torch.cuda.set_device(0)
    dist.init_process_group("nccl")
    dist.all_reduce(torch.ones(4, device="cuda"))
    torch.cuda.synchronize()
    time.sleep(0.5)
    for check in parser.parse_args().checks.split(","):
        globals()[check]()
    print("done", flush=True)
