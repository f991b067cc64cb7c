import contextlib
import http.server
import json
import os
import threading
from dataclasses import dataclass, field
from unittest import mock

SECRET = "T0/B0/s3cr3t"


@dataclass
class Webhook:
    url: str = ""
    statuses: list = field(default_factory=list)  # to answer with first
    attempts: int = 0
    received: list = field(default_factory=list)
    answering: threading.Event = field(default_factory=threading.Event)


@contextlib.contextmanager
def webhook(*statuses):
    hook = Webhook(statuses=list(statuses))
    hook.answering.set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert (self.path, self.headers["Content-Type"]) == (f"/{SECRET}", "application/json")
            hook.attempts += 1
            hook.answering.wait()
            status = hook.statuses.pop(0) if hook.statuses else 200
            if status == 200:
                hook.received.append(body)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    direct = mock.patch.dict(os.environ, no_proxy="127.0.0.1")
    with direct, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        hook.url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        try:
            yield hook
        finally:
            hook.answering.set()
            server.shutdown()
