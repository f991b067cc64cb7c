"""--web.config.file, --web.metrics-only, and clients that are slow or idle, against the real exporter."""

import base64
import contextlib
import http.client
import socket
import ssl
import subprocess
import textwrap

import bcrypt
import psutil
import pytest

from fr_exporter.web.config import ConfigError, read_config
from fr_exporter.web.server import MAX_CONNECTIONS
from tests.support.exporter import COMMAND, serve
from tests.support.rig import clean_environment, free_port, process, program, wait_for
from tests.support.story import Story

HASH = bcrypt.hashpw("sésame".encode(), b"$2b$04$" + b"." * 22).decode()  # the same in every worker of the test run
TLS = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n"
USERS = f"basic_auth_users:\n  prometheus: {HASH}\n"


def certificate(folder, name):
    subprocess.run(
        [
            *(program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
            *("-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1", "-days", "2"),
            *("-keyout", folder / f"{name}.key", "-out", folder / f"{name}.crt"),
        ],
        check=True,
        capture_output=True,
    )
    return ssl.create_default_context(cafile=folder / f"{name}.crt")


def get(port, path="/metrics", tls=None, login=None, method="GET"):
    """The response, with its body read, or None where the connection fails."""
    kind, options = (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
    headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}
    with contextlib.closing(kind("127.0.0.1", port, timeout=30, **options)) as connection:
        try:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            response.body = response.read()
        except (OSError, http.client.HTTPException):
            return None
    return response


@contextlib.contextmanager
def configured(home, config, tls=None):
    (home / "web.yml").write_text(config)
    port = free_port()
    flags = ["--web.listen-address", f"127.0.0.1:{port}", "--web.config.file", home / "web.yml"]
    environment = clean_environment(FR_EXPORTER_DUMP_DIR=home / "dumps", FR_EXPORTER_STATS_DIR=home / "stats")
    with (home / "log").open("w") as log, process([*COMMAND, "serve", *flags], env=environment, stderr=log) as child:
        wait_for(lambda: getattr(get(port, "/readyz", tls), "status", 0) == 200, (home / "log").read_text)
        yield port, psutil.Process(child.pid)
    assert "Traceback" not in (home / "log").read_text()


def test_tls_and_a_password_guard_everything_but_the_health_checks(tmp_path):
    tls = certificate(tmp_path, "server")
    headers = "http_server_config:\n  http2: false\n  headers:\n    X-Frame-Options: deny\n"
    with configured(tmp_path, TLS + USERS + headers, tls) as (port, _):
        for path in ("/metrics", "/", "/api/v1/jobs"):
            assert get(port, path, tls, "prometheus:sésame").status == 200
            for login in (None, "prometheus:", "prometheus", "prometheus:" + "x" * 200, "other:sésame", "\0:\0"):
                refused = get(port, path, tls, login)
                assert (refused.status, refused.headers["WWW-Authenticate"][:5]) == (401, "Basic")
        assert get(port, "/healthz", tls).headers["X-Frame-Options"] == "deny"
        assert get(port, login="prometheus:sésame") is None  # in the clear
    assert "url=https://" in (tmp_path / "log").read_text()


def test_a_client_certificate_and_a_tls_version_can_be_required(tmp_path):
    trusted = certificate(tmp_path, "server")
    stranger, nameless, old = (ssl.create_default_context(cafile=tmp_path / "server.crt") for _ in range(3))
    for name, contexts in {"client": (trusted, old), "stranger": (stranger,)}.items():
        certificate(tmp_path, name)
        for context in contexts:
            context.load_cert_chain(tmp_path / f"{name}.crt", tmp_path / f"{name}.key")
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    config = TLS + "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: client.crt\n  min_version: TLS13"
    with configured(tmp_path, config, trusted) as (port, _):
        assert get(port, tls=trusted).status == 200
        assert [get(port, tls=context) for context in (stranger, nameless, old)] == [None] * 3


def test_new_certificates_and_passwords_apply_and_a_broken_file_opens_nothing(tmp_path):
    tls = certificate(tmp_path, "server")
    with configured(tmp_path, TLS + USERS, tls) as (port, _):
        assert get(port, tls=tls, login="prometheus:sésame").status == 200
        tls = certificate(tmp_path, "server")
        (tmp_path / "web.yml").write_text(TLS + USERS.replace("prometheus", "grafana"))
        wait_for(lambda: getattr(get(port, tls=tls, login="grafana:sésame"), "status", 0) == 200, "the new user")
        assert get(port, tls=tls, login="prometheus:sésame").status == 401

        before = (tmp_path / "log").read_text().count("takes a restart")
        (tmp_path / "web.yml").write_text(TLS)
        wait_for(lambda: (tmp_path / "log").read_text().count("takes a restart") > before, "the refusal")
        assert get(port, tls=tls).status == 401


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: textwrap.indent(text.replace("  ", "      "), "  ").encode(),
        lambda text: f"# ours\n---\n{text}\n\n".replace(HASH, f"'{HASH}'").encode(),
    ],
)
def test_the_file_reads_the_same_however_an_editor_saves_it(save, tmp_path):
    certificate(tmp_path, "server")
    (tmp_path / "web.yml").write_bytes(save(TLS + "  min_version: TLS13\n" + USERS))
    access = read_config(str(tmp_path / "web.yml"))
    assert access.tls.minimum_version == ssl.TLSVersion.TLSv1_3
    assert access.users.accepts("Basic " + base64.b64encode("prometheus:sésame".encode()).decode())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("basic_auth_user:\n  a: b", "'basic_auth_user' in the file is not supported"),
        ("rate_limit: {burst: 1}", "'rate_limit' in the file is not supported"),
        (TLS + "  cipher_suites: [TLS_AES_128_GCM_SHA256]", "'cipher_suites' in tls_server_config is not supported"),
        (TLS + "  client_allowed_sans: [a]", "'client_allowed_sans'"),
        (TLS + "  client_auth_type: RequireAnyClientCert", "RequireAnyClientCert is not supported"),
        (TLS + "  client_ca_file: server.crt", "need each other"),
        (TLS + "  min_version: TLS10", "TLS10 is not supported"),
        (TLS + "  min_version: TLS13\n  max_version: TLS12", "above"),
        (TLS.replace("server.key", "gone.key"), "key_file: cannot read"),
        (TLS.replace("server.key", "server.crt"), "not a PEM certificate and its own key"),
        (TLS.replace("server.key", "[1]"), "key_file must be one line"),
        ("tls_server_config: {cert_file: server.crt}", "needs both"),
        ("http_server_config: {http2: true}", "http2 is not supported"),
        ("http_server_config: {headers: {Server: x}}", "'Server' in headers"),
        ("basic_auth_users: {prometheus: hunter2}", "is not a bcrypt hash"),
        ("basic_auth_users: [hunter2]", "must be a mapping"),
        (USERS + "basic_auth_users:", "repeated"),
        ("basic_auth_users:\n\ta: hunter2", "not valid YAML on line 2"),
        ("\0", "not YAML text"),
        pytest.param("[" * 5000, "YAML", id="deep"),
    ],
)
def test_what_would_not_be_honoured_is_refused_by_name(text, cause, tmp_path):
    certificate(tmp_path, "server")
    (tmp_path / "web.yml").write_text(text)
    with pytest.raises(ConfigError, match=cause) as refusal:
        read_config(str(tmp_path / "web.yml"))
    assert "\n" not in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_metrics_only_serves_no_page_and_no_route_reads_a_path(tmp_path):
    with serve(tmp_path, "--web.metrics-only") as exporter:
        port = int(exporter.address.partition(":")[2])
        assert b"fr_exporter_build_info" in get(port).body
        assert (get(port, method="HEAD").body, get(port, method="POST").status) == (b"", 405)
        for path in ("/", "/api/v1/jobs", "/static/page.css", "/metrics/../", f"/{exporter.log_file}", "/%ff"):
            assert get(port, path).status == 404


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
def test_slow_and_idle_clients_do_not_starve_a_scrape(secure, tmp_path):
    tls = certificate(tmp_path, "server") if secure else None
    Story(128).run().write(tmp_path / "dumps")
    with configured(tmp_path, TLS if secure else "", tls) as (port, exporter), contextlib.ExitStack() as clients:

        def connect(sends, shakes_hands):
            client = socket.socket()
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.settimeout(30)
            client.connect(("127.0.0.1", port))
            client = tls.wrap_socket(client, server_hostname="127.0.0.1") if tls and shakes_hands else client
            clients.enter_context(client).sendall(sends)
            return client

        request = b"GET /metrics HTTP/1.1\r\nHost: x\r\n"
        held = [connect(b"", False) for _ in range(20)]  # idle
        held += [connect(b"\x16\x03\x01\x02\x00\x01", False) for _ in range(20)]  # the start of a TLS handshake
        held += [connect(request, True) for _ in range(20)]  # half a request
        held += [connect(request + b"Content-Length: 9\r\n\r\n1", True) for _ in range(20)]
        readers = [connect((request + b"\r\n") * 40, True) for _ in range(10)]  # more than the kernel will hold
        assert b'rank="127"' in get(port, tls=tls).body
        # The scrape did not get its turn by their being timed out.
        assert readers[0].recv(12) == b"HTTP/1.1 200"
        held[40].sendall(b"\r\n")
        assert held[40].recv(12) == b"HTTP/1.1 200"

        for _ in range(MAX_CONNECTIONS + 100):
            connect(b"", False)
        assert b'rank="127"' in get(port, tls=tls).body
        assert held[0].recv(1) == b""  # the longest idle made room
        assert exporter.num_fds() < MAX_CONNECTIONS + 50


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "the address is in use"),
        (["--web.listen-address", "19870"], "expected HOST:PORT"),
        (["--web.listen-address", "127.0.0.1:99999"], "expected HOST:PORT"),
        (["--web.config.file", "gone.yml"], "--web.config.file 'gone.yml': No such file"),
        (["--web.config.file", "."], "--web.config.file '.'"),
        (["--stall-after", "soon"], "expected a number of seconds"),
        (["--listen"], "unrecognized arguments: --listen"),
    ],
)
def test_a_port_in_use_or_a_bad_flag_is_one_line(flags, cause, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        environment = clean_environment(
            FR_EXPORTER_WEB_LISTEN_ADDRESS=f"127.0.0.1:{taken.getsockname()[1]}", FR_EXPORTER_DUMP_DIR=tmp_path
        )
        done = subprocess.run(
            [*COMMAND, "serve", *flags], env=environment, cwd=tmp_path, capture_output=True, text=True
        )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in line
