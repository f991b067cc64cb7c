"""--web.password and --web.public-key, against real exporters."""

import base64
import http.server
import json
import subprocess
import threading
import urllib.error

import pytest

from fr_exporter.view import keys
from tests.support.exporter import COMMAND, serve
from tests.support.rig import clean_environment, wait_for
from tests.support.story import Story

PASSWORD = "correct-horse-battery-staple"
PRIVATE = ("/", "/api/v1/jobs", "/api/v1/view", "/incidents", "/api/v1/incidents")


def login(password=PASSWORD):
    return {"Authorization": f"Basic {base64.b64encode(f'anyone:{password}'.encode()).decode()}"}


def status(exporter, path, **headers):
    try:
        exporter.get(path, **headers)
    except urllib.error.HTTPError as error:
        with error:
            return error.code
    return 200


def hub_of(home, sidecar, password=PASSWORD, *flags):
    unwatched = {"FR_EXPORTER_DUMP_DIR": "", "FR_EXPORTER_STATS_DIR": ""}
    return serve(home, "--sidecars", sidecar, *flags, FR_EXPORTER_WEB_PASSWORD=password, **unwatched)


def run(*arguments, **variables):
    return subprocess.run([*COMMAND, *arguments], env=clean_environment(**variables), capture_output=True, text=True)


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    home = tmp_path_factory.mktemp("sidecar")
    story = Story(4).run()
    story.call(by=[0, 1, 3], finished=False)
    story.write(home / "dumps")
    key = run("print", "public-key", FR_EXPORTER_WEB_PASSWORD=PASSWORD).stdout
    with serve(home, FR_EXPORTER_WEB_PUBLIC_KEY=key) as exporter:
        yield exporter


def test_only_metrics_runbooks_and_health_checks_are_open(sidecar):
    assert [status(sidecar, path) for path in ("/metrics", "/runbook", "/healthz", "/readyz")] == [200] * 4
    wrong = [{}, login(""), login(keys.public_key(PASSWORD)), {"Authorization": "Signature AAAA"}]
    for path in PRIVATE:
        assert status(sidecar, path, **login()) == 200
        assert [status(sidecar, path, **headers) for headers in wrong] == [401] * len(wrong)


def test_a_hub_with_the_password_reads_the_sidecar_and_is_closed_itself(sidecar, tmp_path):
    with hub_of(tmp_path, sidecar.address) as hub:
        assert list(wait_for(lambda: hub.scrape().culprits(), "the hub's verdict")) == [2]
        assert [status(hub, path) for path in PRIVATE] == [401] * len(PRIVATE)
        assert json.loads(hub.get("/api/v1/jobs", **login()))["jobs"][0]["culprits"][0]["rank"] == 2


def test_a_hub_with_another_password_says_that_it_is_refused(sidecar, tmp_path):
    with hub_of(tmp_path, sidecar.address, PASSWORD[::-1]) as hub:
        wait_for(
            lambda: b"refuses the hub's password" in hub.get("/api/v1/jobs", **login(PASSWORD[::-1])), "the reason"
        )
        assert hub.scrape().value("fr_exporter_sidecars", state="failing") == 1


def test_a_hub_reads_a_sidecar_that_asks_for_no_password(tmp_path):
    with serve(tmp_path / "sidecar") as open_sidecar, hub_of(tmp_path / "hub", open_sidecar.address) as hub:
        wait_for(lambda: hub.scrape().value("fr_exporter_sidecars", state="answering") == 1, "the sidecar's answer")


def test_a_hub_that_verifies_reads_only_sidecars_that_hold_the_password(sidecar, tmp_path):
    with (
        serve(tmp_path / "own", "--web.private-metrics", FR_EXPORTER_WEB_PASSWORD=PASSWORD) as own,
        hub_of(tmp_path / "hub", f"{sidecar.address},{own.address}", PASSWORD, "--sidecars.verify") as hub,
    ):
        assert [status(own, "/metrics"), status(own, "/metrics", **login())] == [401, 200]
        wait_for(lambda: b"does not hold the password" in hub.get("/api/v1/jobs", **login()), "the reason")
        wait_for(lambda: hub.scrape().value("fr_exporter_sidecars", state="answering") == 1, "the other's answer")
        assert not hub.scrape().culprits()


def test_what_the_hub_sends_to_one_sidecar_opens_no_other(sidecar, tmp_path):
    with pytest.raises(urllib.error.HTTPError) as refused:
        sidecar.get("/api/v1/view")
    with refused.value:
        challenge, received = refused.value.headers[keys.CHALLENGE_HEADER], []

    class PassesOnTheChallenge(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            received.extend(self.headers.get_all("Authorization", []))
            self.send_response_only(401)
            self.send_header(keys.CHALLENGE_HEADER, challenge)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), PassesOnTheChallenge) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        with hub_of(tmp_path, f"127.0.0.1:{other.server_port}"):
            wait_for(lambda: received, "the hub's signature")
        other.shutdown()
    assert {header.split()[0] for header in received} == {keys.SCHEME}
    assert status(sidecar, "/api/v1/view", Authorization=received[0]) == 401


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"FR_EXPORTER_WEB_PASSWORD": "hunter2"}, "needs 20 characters"),
        ({"FR_EXPORTER_WEB_PUBLIC_KEY": "AAAA"}, "is not a key"),
        ({"FR_EXPORTER_WEB_PRIVATE_METRICS": "true"}, "needs --web.password"),
        ({"FR_EXPORTER_WEB_PASSWORD": "hunter2" * 3, "FR_EXPORTER_WEB_PUBLIC_KEY": "AAAA"}, "is not the key of"),
    ],
)
def test_a_bad_setting_is_named_without_the_password(variables, complaint):
    done = run("serve", "--web.listen-address=127.0.0.1:0", **variables)
    assert (done.returncode, complaint in done.stderr, "hunter2" in done.stderr) == (2, True, False)
