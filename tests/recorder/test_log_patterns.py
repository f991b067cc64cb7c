"""Each row of the table of log patterns has a line here, with what is read from it."""

import pytest

from fr_exporter.recorder.logs.events import Meaning
from fr_exporter.recorder.logs.lines import read_records
from fr_exporter.recorder.logs.patterns import PATTERNS, matches, meaning_of
from tests.support.logs import GLOO_TIMEOUT, fingerprint, signal, timeout

WORK, COUNTERS = timeout(1).splitlines()
LINES = {
    "a collective timed out": (WORK, "NCCL 7 ALLREDUCE 8 8 600000 600010"),
    "an nccl2 operation timed out": ("[TC][rank=1][name=0] Operation timed out after 12567 ms", "1 0 12567"),
    "the counters at a failure": (COUNTERS, "7 7 6"),
    "a dump signal": (signal(2, 41, 40), "0 41 40"),
    "a watchdog got stuck": ("ProcessGroupNCCL's watchdog got stuck for 480 seconds", ""),
    "a watchdog ended with an error": ("[Rank 2] NCCL watchdog thread terminated with exception: CUDA error", ""),
    "what follows a failed wait": ("[Rank 2] Some NCCL operations have failed or timed out.", ""),
    "the desync report's timeout": (" - [0] Timeout at collective: ALLREDUCE, #64", "0 ALLREDUCE 64"),
    "ranks that did not join": ("[3, 5] finished collective #40, but didn't join collective #41", "3, 5 40"),
    "ranks that never joined": ("To our best knowledge, ranks [3] are the lagging ranks that caused", "3"),
    "ranks that did not finish": (" - [3] joined but didn't finish collective #40 (count from 1)", "3 40"),
    "ranks that started": ("[0, 1] started ALLREDUCE", "0, 1"),
    "ranks that finished": ("[3] finished _ALLGATHER_BASE", "3"),
    "ranks that missed a monitored barrier": ("[Rank 0]: Ranks 1, 2 failed to pass monitoredBarrier in 5 ms", "1, 2"),
    "a rank that reached a monitored barrier": ("Rank 1 successfully reached monitoredBarrier, but received", ""),
    "the fingerprint check": (
        f"Detected mismatch between collectives on ranks. {fingerprint(0)}, but {fingerprint(2, '4, 8')}",
        "0 7 ALLREDUCE 1024 Float 2 7 ALLREDUCE 4, 8 Float",
    ),
    "torchrun's first failure": ("failed (exitcode: -8) local_rank: 2 (pid: 51) of binary: python", "-8 2 51"),
    "the job is being stopped": ("Sending process 51 closing signal SIGTERM", "51"),
    "torchrun's root cause": ("Root Cause (first observed failure):", ""),
    "a rank in its summary": ("  rank      : 10 (local_rank: 2)", "10 2"),
    "a status in its summary": ("  exitcode  : -9 (pid: 51)  (SIGKILL)", "-9 51"),
    "a task of srun's died": ("srun: error: gpu-7: task 3: Bus error (core dumped)", "3 Bus error"),
    "a process of mpirun's died": (
        "noticed that process rank 7 with PID 0 on node a exited on signal 9 (Killed)",
        "7 9",
    ),
    "a spawned process died": ("process 1 terminated with signal SIGSEGV", "1 SIGSEGV"),
    "a process of Lightning's died": ("[rank: 3] Child process with PID 51 terminated with code -9.", "3 9"),
    "Python's fault handler": ("Fatal Python error: Segmentation fault", "Segmentation fault"),
    "a kill for lack of memory": ("slurmstepd: error: Detected 1 oom_kill event", ""),
    "the scheduler's job id": ("slurmstepd: error: *** JOB 4711 ON gpu-7 CANCELLED AT 2026-07-03T12:00:00 ***", "4711"),
    "lines that Ray hid": ("step 5 [repeated 6x across cluster]", "6"),
    "a traceback": ("Traceback (most recent call last):", ""),
    "a frame": ('  File "/app/train.py", line 9, in <module>', "/app/train.py 9 <module>"),
    "an exception": ("torch.OutOfMemoryError: CUDA out of memory.", ""),
    "a kernel gave up waiting": ("DeepEP dispatch NVL receiver timeout, channel: 8, RDMA: 1", ""),
    "native code aborts": ("  what():  std::bad_alloc", ""),
    "PyTorch logs an error": ("[rank1]:[F703 12:00:00.1 Backend.cpp:7] a failure", ""),
    "any other error": ("NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus", ""),
    "any other failure": ("F0703 12:00:00.1 51 client.cc:7] Check failed: ok", ""),
}
ERRORS = {
    "DeepEP gave up": ("RuntimeError: CUDA error: unspecified launch failure", "/venv/deep_ep/buffer.py"),
    "a kernel ended itself": ("RuntimeError: CUDA error: unspecified launch failure", "train.py"),
    "the device failed": ("CUDA error: uncorrectable ECC error encountered", ""),
    "a timeout in something other than ranks": ("RuntimeError: DataLoader timed out after 5 seconds", ""),
    "a wait for other ranks timed out": (GLOO_TIMEOUT, ""),
    "a peer or the launcher went first": ("RuntimeError: [gloo/transport/tcp/pair.cc:5] Connection reset by peer", ""),
}


@pytest.mark.parametrize("pattern", PATTERNS, ids=lambda pattern: pattern.name)
def test_a_row_reads_its_line(pattern):
    if isinstance(pattern.gives, Meaning):
        assert meaning_of(*ERRORS[pattern.name]) is pattern
        return
    line, fields = LINES[pattern.name]
    (record,) = read_records([b"step 1\n" * 30, f"{line}\nstep 2\n".encode()])
    assert (record.number, " ".join(filter(None, dict(matches(record.text))[pattern].groups()))) == (31, fields)
