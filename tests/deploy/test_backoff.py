"""Discovery against a stand-in for an API server that is overloaded, over TLS on loopback."""

import contextlib
import http.server
import itertools
import json
import ssl
import threading

import pytest

from fr_exporter.feeds.sidecars.discovery import DiscoveryError
from fr_exporter.feeds.sidecars.discovery.kubernetes import Pods
from fr_exporter.feeds.sidecars.discovery.kubernetes_api import Api
from tests.support.cluster import checked
from tests.support.rig import program

POD = {"metadata": {"name": "a", "namespace": "ml"}, "status": {"phase": "Running", "podIP": "127.0.0.2"}}


@pytest.fixture
def ask(tmp_path):
    """Asks for the targets once a second, on the test's clock. `status(verb, second)` is what the server answers.
    Gives each request's second and verb, and what the last call had to say."""
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.crt"
    new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=api"]
    checked([program("openssl"), *new, "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate])
    (tmp_path / "token").write_text("token")

    def run(status, seconds, retry_after=""):
        requests, second = [], 0

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                requests.append((second, verb := "watch" if "watch=true" in self.path else "list"))
                listing = {"metadata": {"resourceVersion": "1"}, "items": [POD]}
                body = json.dumps(listing).encode() if verb == "list" else b""
                self.send_response(status(verb, second))
                self.send_header("Retry-After", retry_after)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server, contextlib.ExitStack() as stack:
            server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            source = Pods("k8s", Api("127.0.0.1", server.server_port, tmp_path), "a=b", [], 9, lambda: second)
            while (second := second + 1) <= seconds:
                try:
                    last = [target.pod for target in source.targets()]
                except DiscoveryError as error:
                    last = str(error)
                for thread in set(threading.enumerate()) - before:
                    if thread.name == "pod-watch":
                        thread.join()
        return requests, last

    before = set(threading.enumerate())
    return run


def gaps(requests):
    return [later - earlier for (earlier, _), (later, _) in itertools.pairwise(requests)]


@pytest.mark.parametrize("status", [429, 503])
def test_the_pauses_double_up_to_a_minute_and_the_refusal_is_reported_meanwhile(ask, status):
    requests, last = ask(lambda *_: status, 260)
    expected = [2, 4, 8, 16, 32, 60, 60]
    assert all(pause <= gap <= 1.25 * pause + 1 for pause, gap in zip(expected, gaps(requests)[:7], strict=True))
    assert f"answered {status}" in last


def test_the_servers_own_pause_is_kept(ask):
    requests, _ = ask(lambda *_: 429, 30, retry_after="20")
    assert 20 <= gaps(requests)[0] <= 25


def test_a_refused_watch_is_taken_up_again_without_a_new_list(ask):
    requests, last = ask(lambda verb, second: 429 if verb == "watch" and second < 10 else 200, 25)
    assert [verb for _, verb in requests].count("list") == 1
    assert len([second for second, _ in requests if second < 10]) == 4
    assert last == ["a"]
