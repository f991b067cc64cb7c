"""The real hub, as a process: on a real job of two nodes, and on sidecars that misbehave."""

import contextlib
import json
import socketserver
import subprocess
import threading

import pytest

from tests.hub.test_silence import HALVES, ranks_at
from tests.support.exporter import COMMAND, serve
from tests.support.gloo import training
from tests.support.live import STALL, ever_blamed, wait_for_job, with_stacks
from tests.support.pods import deal, serving
from tests.support.rig import clean_environment, free_port, wait_for
from tests.web.test_access import TLS, USERS, certificate, configured


def hub_of(home, *targets, flags=()):
    unwatched = {"FR_EXPORTER_DUMP_DIR": "", "FR_EXPORTER_STATS_DIR": "", "FR_EXPORTER_SIDECARS": ",".join(targets)}
    return serve(home / "hub", *STALL, *flags, **unwatched)


@pytest.mark.slow
def test_a_deadlock_across_two_pods_is_named_with_its_line_by_the_hub_alone(tmp_path):
    def in_its_pod(rank):
        return {"FR_EXPORTER_STATS_DIR": tmp_path / "ab"[rank % 2] / "stats"}

    listed = tmp_path / "targets.json"
    listed.write_text("[]")
    with (
        serve(tmp_path / "a", *STALL, "--node", "its-own-word") as a,
        serve(tmp_path / "b", *STALL, "--node", "gpu-b") as b,
        hub_of(tmp_path, f"file:{listed}", b.address) as hub,
        training(tmp_path, fault="wrong_order", per_rank=in_its_pod),
    ):
        wait_for_job(hub, ranks_in_sight=2, state="stalled", suspects=[2])
        listed.write_text(json.dumps([{"targets": [a.address], "labels": {"pod": "pod-a", "node": "gpu-a"}}]))
        (culprit,) = with_stacks(hub, wait_for_job(hub, state="desync", suspects=[], waiting=[0, 1, 3]))["culprits"]
        assert [culprit[key] for key in ("rank", "cause", "pod", "node")] == [2, "deadlock", "pod-a", "gpu-a"]
        (finding,) = hub.scrape().select("fr_rank_finding_info", rank=2, role="culprit", scope="job")
        assert finding.labels["where"].startswith("step (train.py:")
        assert b"gpu-b" in hub.get("/")
        assert ever_blamed(a) | ever_blamed(b) == set()

        a.process.kill()
        wait_for(lambda: "last seen" in hub.report()["jobs"][0]["summary"], lambda: hub.report()["jobs"][0]["summary"])
        assert "vanished" not in wait_for_job(hub, state="desync")["summary"]  # its host still refuses connections
        assert hub.scrape().value("fr_exporter_sidecars", state="failing") == 1
        assert ever_blamed(hub) == {(2, "deadlock")}


@contextlib.contextmanager
def misbehaving(reply, done):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            with contextlib.suppress(OSError):
                self.request.sendall(reply)
            if b"Connection: close" not in reply:
                done.wait()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            done.set()
            server.shutdown()


def test_no_bad_huge_or_hanging_reply_keeps_the_hub_from_another_jobs_verdict(tmp_path):
    ok, closing = b"HTTP/1.1 200 OK\r\n", b"Connection: close\r\nContent-Length: 0\r\n\r\n"
    replies = {
        b"": "does not answer within 5 s",
        ok + b"Content-Length: 100\r\n\r\nslow": "does not answer within 5 s",
        ok + b"Content-Length: 99999999999\r\n\r\n": "over 1 MB",
        ok + b"Transfer-Encoding: chunked\r\n\r\n": "does not state its length",
        ok + b"Connection: close\r\nContent-Length: 2\r\n\r\n{}": "cannot be read",
        b"HTTP/1.1 404 Not Found\r\n" + closing: "older release",
        b"HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\n" + closing: "HTTP 302",
        b"SSH-2.0-OpenSSH\r\n\r\n": "does not speak HTTP",
    }
    pods = deal(ranks_at(2_000_000_020.0, hung=True), 4, HALVES)
    with contextlib.ExitStack() as stack:
        bad = {stack.enter_context(misbehaving(reply, threading.Event())): words for reply, words in replies.items()}
        bad[f"127.0.0.1:{free_port()}"] = "connection refused"
        good = [stack.enter_context(serving(pod)) for pod in pods]
        hub = stack.enter_context(hub_of(tmp_path, *bad, *good))
        assert [culprit["rank"] for culprit in wait_for_job(hub, state="desync")["culprits"]] == [2]
        problems = wait_for(lambda: len(found := hub.report()["unreadable"]) == len(bad) and found, hub.report)
        assert [problem for problem in problems if bad[problem["path"]] not in problem["detail"]] == []
        assert not [line for line in hub.log() if "error" in line]


def test_the_hub_gets_into_a_sidecar_with_tls_and_a_password(tmp_path):
    login = "tls_config: {ca_file: server.crt}\nbasic_auth: {username: prometheus, password: %s}\n"
    with configured(tmp_path, TLS + USERS, certificate(tmp_path, "server")) as (port, _):
        for config, problem in [(login % "sésame", None), (login % "wrong", "password"), ("tls_config:\n", "TLS")]:
            (tmp_path / "client.yml").write_text(config)
            with hub_of(
                tmp_path, f"127.0.0.1:{port}", flags=["--sidecars.config.file", tmp_path / "client.yml"]
            ) as hub:
                if problem:
                    assert problem in wait_for(lambda: hub.report()["unreadable"], "the refusal")[0]["detail"]
                else:
                    wait_for(lambda: hub.scrape().value("fr_exporter_sidecars", state="answering"), hub.report)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--sidecars", "gpu-1"], "expected a port"),
        (["--sidecars", "127.0.0.1:1", "--sidecars.config.file", "no"], "'no'"),
    ],
)
def test_a_bad_setting_is_one_line_that_names_it(flags, words):
    done = subprocess.run([*COMMAND, "serve", *flags], env=clean_environment(), capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines()), words in done.stderr) == (2, 1, True), done.stderr
