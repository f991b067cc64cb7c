"""--sidecars.config.file, against a real exporter that asks for a certificate and a password."""

import urllib.request

import pytest

from fr_exporter.feeds.sidecars.access import ClientAccess, read_access
from tests.web.test_access import TLS, USERS, certificate, configured

CLIENT = """
tls_config: {ca_file: server.crt, cert_file: hub.crt, key_file: hub.key, server_name: sidecar}
basic_auth: {username: prometheus, password_file: password}
"""


def read(home, text):
    (home / "client.yml").write_text(text)
    return read_access(str(home / "client.yml"))


def test_it_opens_a_guarded_exporter(tmp_path):
    for name in ("server", "hub"):
        certificate(tmp_path, name)
    (tmp_path / "password").write_bytes("sésame\r\n".encode("utf-8-sig"))
    access = read(tmp_path, CLIENT)
    assert access.server_name == "sidecar"
    assert "Basic" not in repr(access)
    web = f"{TLS}  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: hub.crt\n{USERS}"
    with configured(tmp_path, web, access.tls) as (port, _):

        def status(tls):
            opener = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
            )
            opener.addheaders = [("Authorization", access.authorization)]
            with opener.open(f"https://127.0.0.1:{port}/api/v1/jobs", timeout=30) as reply:
                return reply.status

        assert status(access.tls) == 200
        assert status(read(tmp_path, CLIENT.replace("ca_file: server.crt", "insecure_skip_verify: true")).tls) == 200
        with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
            status(read(tmp_path, CLIENT.replace("server.crt", "hub.crt")).tls)


def test_only_a_tls_section_turns_https_on(tmp_path):
    assert read(tmp_path, "") == ClientAccess()
    assert read(tmp_path, "tls_config: {}").tls.check_hostname


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("proxy_url: x", "'proxy_url' in the file is not supported"),
        ("tls_config: {ca: x}", "'ca' in tls_config is not supported"),
        ("tls_config: {ca_file: gone}", "ca_file: cannot read"),
        ("tls_config: {ca_file: client.yml}", "holds no PEM certificate"),
        ("tls_config: {cert_file: client.yml}", "need each other"),
        ("tls_config: {insecure_skip_verify: maybe}", "choose from true, false"),
        ("basic_auth: {username: a}", "one of password and password_file"),
    ],
)
def test_what_would_not_be_honoured_is_refused(tmp_path, text, reason):
    with pytest.raises(ValueError, match=reason):
        read(tmp_path, text)
