"""Polling: PyTorch's real worker server in a real gloo job, and stand-ins for NCCL's handlers and for bad workers."""

import contextlib
import json
import os
import signal
import sys
import tempfile
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fr_exporter.cli.main import main
from tests.support.exporter import serve
from tests.support.gloo import TRAIN, launch
from tests.support.live import STALL, only_job, verdicts, wait_for_job, with_stacks
from tests.support.rig import free_port, wait_for
from tests.support.story import Story

WITH_A_CONTROL_PLANE = """
import os, runpy, sys
import torch.distributed as dist
from torch._C._distributed_c10d import _WorkerServer

def init(*arguments, real=dist.init_process_group):
    global server
    port = os.environ.get("WORKER_PORT")
    server = _WorkerServer("127.0.0.1", int(port)) if port else _WorkerServer(os.environ["WORKER_SOCKET"])
    real(*arguments)

dist.init_process_group = init
dist.recv = lambda *arguments: dist.irecv(*arguments).wait()  # the form that leaves no frame
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@contextlib.contextmanager
def polled_job(home, *flags):
    """Three ranks serve on sockets, and one on a port."""
    with tempfile.TemporaryDirectory() as sockets:  # a socket's path must be short
        port, world = free_port(), {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "4"}
        ranks = [world | {"WORKER_SOCKET": f"{sockets}/{rank}"} for rank in range(3)]
        environments = json.dumps([*ranks, world | {"WORKER_PORT": str(port)}])
        script = [sys.executable, "-c", WITH_A_CONTROL_PLANE, TRAIN]
        workers = ["--worker", f"0-2=unix:{sockets}/{{rank}}", "--worker", f"3=http://127.0.0.1:{port}"]
        with (
            launch(home, [*script, "--home", home / "job", "--environments", environments, *flags], probe=False) as job,
            serve(home, *STALL, *workers) as exporter,
        ):
            yield job, exporter


def ever_blamed(exporter):
    return {culprit["rank"] for verdict in verdicts(exporter) for culprit in verdict["culprits"]}


def wait_for_doubt(exporter, rank, reason):
    def doubted():
        return any(rank in doubt["ranks"] and reason in doubt["reason"] for doubt in only_job(exporter)["doubts"])

    wait_for(doubted, lambda: f"{reason!r} in {exporter.report()}")


@pytest.mark.slow
def test_a_real_hang_is_named_with_its_stack_then_clears_and_a_stopped_worker_is_reported(tmp_path):
    with polled_job(tmp_path, "--fault", "loader", "--rank", "2") as (job, exporter):
        found = with_stacks(exporter, wait_for_job(exporter, state="desync", source="control_plane", waiting=[0, 1, 3]))
        assert found["culprits"][0]["now_in"]["function"] == "hold_until_released"
        assert exporter.scrape().culprits() == {2: "absent"}
        assert b">2</a> holds up the job" in exporter.get("/")

        job.release()
        wait_for_job(exporter, state="healthy", ranks_in_sight=4)

        os.kill(job.pid(1), signal.SIGSTOP)
        wait_for_job(exporter, state="stalled", suspects=[1], ranks_in_sight=3)
        assert [file["detail"] for file in exporter.report()["unreadable"]] == ["rank 1: no answer within 5 s"]
        os.kill(job.pid(1), signal.SIGCONT)
        wait_for_job(exporter, state="healthy", ranks_in_sight=4)
        assert ever_blamed(exporter) == {2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "rank", "reason"),
    [
        (["--fault", "loader", "--relay", "--at", "0"], 3, "send or receive that the control plane"),
        (["--fault", "store"], 2, "waits in the store"),
        (["--fault", "gil"], 2, "may hold the GIL"),
    ],
    ids=["receive", "store", "gil"],
)
def test_a_rank_that_may_be_waiting_out_of_sight_is_only_a_suspect(flags, rank, reason, tmp_path):
    with polled_job(tmp_path, *flags, "--rank", "2", "--tp", "1") as (_, exporter):
        wait_for_doubt(exporter, rank, reason)
        assert (only_job(exporter)["state"], ever_blamed(exporter)) == ("stalled", set())


@contextlib.contextmanager
def worker(answer):
    """`answer(path, handler)` returns a body, or None once it has written its own."""
    asked = Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked[self.path.removeprefix("/handler/")] += 1
            with contextlib.suppress(ConnectionError):
                if (body := answer(self.path.removeprefix("/handler/"), self)) is not None:
                    self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


ENTRIES, COUNTERS = "dump_nccl_trace_json", "dump_nccl_trace_json?includecollectives=false"


def on_nccl(recorder, before=lambda: None):
    def answer(path, _):
        if path == COUNTERS:
            before()
        if path == "dump_traceback":
            return b'Thread 0x1 (most recent call first):\n  File "/app/data.py", line 88 in fetch_batch\n'
        document = recorder.document(entries=path == ENTRIES) if path else [ENTRIES, "dump_traceback"]
        return json.dumps(document).encode()

    return answer


def test_on_nccl_entries_are_asked_only_of_waiting_ranks_and_a_stack_only_of_the_suspect(tmp_path):
    story, hanging, lock = Story(3).run(), threading.Event(), threading.Lock()

    def step():
        with lock:
            if not hanging.is_set():
                story.call()

    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(worker(on_nccl(story[rank], step))) for rank in range(3)]
        flags = ",".join(f"{rank}={address}" for rank, (address, _) in enumerate(workers))
        exporter = stack.enter_context(serve(tmp_path, *STALL, FR_EXPORTER_WORKER=flags))
        wait_for(lambda: all(asked[COUNTERS] >= 4 for _, asked in workers), "some polls")
        assert only_job(exporter)["state"] == "healthy"
        assert [set(asked) for _, asked in workers] == [{"", COUNTERS}] * 3
        assert not exporter.scrape().select("fr_collective_enqueued_sequence")  # they might be counts of sends

        with lock:
            hanging.set()
            story.call(by=[0, 2], finished=False)
        found = with_stacks(exporter, wait_for_job(exporter, state="desync", waiting=[0, 2]))
        assert "it has been in fetch_batch (data.py:88)" in found["summary"]
        polls = workers[0][1][COUNTERS]
        wait_for(lambda: workers[0][1][COUNTERS] >= polls + 2, "more polls")
        assert [(asked[ENTRIES], bool(asked["dump_traceback"])) for _, asked in workers] == [
            (1, False),
            (0, True),  # it may be capturing a graph
            (1, False),
        ]
        assert ever_blamed(exporter) == {1}


def test_bad_workers_are_reported_hold_up_nothing_and_lead_nowhere_else(tmp_path):
    story, done = Story(12).run(), threading.Event()
    story.call(by=[0], finished=False)

    def raw(data):
        return lambda _, handler: handler.wfile.write(data) and None

    def drip(_, handler):
        while not done.wait(0.2):
            handler.wfile.write(b"H")

    def recorder_says(body):
        return lambda path, _: body if path else b'["fr_trace_json"]'

    with contextlib.ExitStack() as stack:
        elsewhere, asked_elsewhere = stack.enter_context(worker(on_nccl(story[2])))
        bad = {
            "no answer within 5 s": drip,
            "answers HTTP 302": raw(f"HTTP/1.1 302 Found\r\nLocation: {elsewhere}/handler/\r\n\r\n".encode()),
            "is not HTTP": raw(b"SSH-2.0\r\n"),
            "does not answer as PyTorch's": lambda *_: b"<html>",
            "over the limit of 1 MB": raw(b"HTTP/1.1 200 OK\r\n\r\n" + b" " * (2 << 20)),
            "stops after 2 of 90 bytes": raw(b"HTTP/1.1 200 OK\r\nContent-Length: 90\r\n\r\n[]"),
            "not a JSON object": recorder_says(b"\x80\x02}."),
            "wrong type": recorder_says(b'{"pg_status": {"0": 1}}'),
            "neither of the handlers": lambda *_: b'["ping"]',
        }
        addresses = [stack.enter_context(worker(a))[0] for a in (on_nccl(story[0]), on_nccl(story[1]), *bad.values())]
        stack.callback(done.set)
        flags = [f"--worker={rank}={address}" for rank, address in enumerate([*addresses, tmp_path / "gone"])]
        proxies = {"http_proxy": elsewhere, "HTTP_PROXY": elsewhere, "no_proxy": "", "NO_PROXY": ""}
        exporter = stack.enter_context(serve(tmp_path, *STALL, *flags, **proxies))

        wait_for_job(exporter, state="desync", waiting=[0], ranks_in_sight=2)
        wait_for(lambda: len(exporter.report()["unreadable"]) == len(bad) + 1, lambda: exporter.report())
        for file, cause in zip(exporter.report()["unreadable"], bad, strict=False):
            assert cause in file["detail"]
        assert (ever_blamed(exporter), asked_elsewhere) == ({1}, {})
        assert exporter.scrape().value("fr_exporter_readable_inputs", kind="worker") == 2
        assert not [line for line in exporter.log() if line["level"] == "error"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["unix:/run/a"], "expected RANK=ADDRESS"),
        (["0-3=unix:/run/a"], "needs {rank}"),
        (["0-99999=unix:/run/{rank}"], "expected 1 to 512"),
        (["0=https://127.0.0.1:1"], "expected unix:PATH or http://HOST:PORT"),
        (["0=http://127.0.0.1:1/handler"], "expected unix:PATH or http://HOST:PORT"),
        (["0=http://me:secret@127.0.0.1:1"], "http://...@127.0.0.1:1"),
        (["0=unix:a", "0=unix:b"], "the rank 0 is given twice"),
        (["0=unix:a", "1=unix:a"], "is given twice"),
    ],
)
def test_a_bad_worker_flag_is_one_line(values, cause, capsys):
    assert main(["serve", "--web.listen-address=none", *(f"--worker={value}" for value in values)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
