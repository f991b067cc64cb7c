"""Reads the TLS and password settings in Prometheus's web configuration format."""

import logging
import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fr_exporter import config_file
from fr_exporter.config_file import ConfigError, line, section
from fr_exporter.model.text import clean
from fr_exporter.web.users import Users

__all__ = ["ConfigError", "ConfigFile", "ServerAccess", "read_config"]

log = logging.getLogger(__name__)

_TLS_KEYS = ("cert_file", "key_file", "client_auth_type", "client_ca_file", "min_version", "max_version")
_CLIENT_AUTH = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
_HEADERS = (
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
)
_BCRYPT = re.compile(r"\$2[abxy]\$(0[4-9]|[12][0-9]|3[01])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")


@dataclass(frozen=True)
class ServerAccess:
    tls: ssl.SSLContext | None = None
    users: Users | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    files: tuple[str, ...] = ()  # that it was read from


class ConfigFile:
    """Follows the file and those it names, since certificates and passwords are replaced under a running server."""

    def __init__(self, path: str) -> None:
        """Reads the file. Raises ConfigError."""
        self._path = path
        self.access = read_config(path)
        self._stamps: object = None

    def refresh(self) -> None:
        stamps = [_stamp(path) for path in self.access.files]
        if stamps == self._stamps:
            return
        self._stamps = stamps
        try:
            access = read_config(self._path)
            # An editor empties a file before it writes it, and that moment must not open the door.
            if bool(access.tls) != bool(self.access.tls) or (self.access.users and not access.users):
                raise ConfigError("turning TLS on or off, or passwords off, takes a restart")
            self.access = access
        except ConfigError as error:
            log.warning("web configuration not reloaded", extra={"fields": {"path": self._path, "detail": str(error)}})


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def read_config(path: str) -> ServerAccess:
    top = section(
        config_file.read_yaml(path), "the file", ("tls_server_config", "http_server_config", "basic_auth_users")
    )
    tls = section(top.get("tls_server_config"), "tls_server_config", _TLS_KEYS)
    files = config_file.named_files(tls, path)
    return ServerAccess(
        _tls(tls, files) if tls else None,
        _users(section(top.get("basic_auth_users"), "basic_auth_users")),
        _headers(section(top.get("http_server_config"), "http_server_config", ("headers", "http2"))),
        (path, *files.values()),
    )


def _tls(values: Mapping[str, Any], files: Mapping[str, str]) -> ssl.SSLContext:
    if not {"cert_file", "key_file"} <= files.keys():
        raise ConfigError("tls_server_config needs both cert_file and key_file")
    config_file.require_readable(files)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    config_file.limit_versions(context, values)
    context.verify_mode = config_file.choice(values, "client_auth_type", _CLIENT_AUTH, "NoClientCert")
    if ("client_ca_file" in files) != (context.verify_mode != ssl.CERT_NONE):
        raise ConfigError("client_ca_file and a client_auth_type that verifies clients need each other")
    config_file.load_identity(context, files)
    if "client_ca_file" in files:
        config_file.load_authority(context, files, "client_ca_file")
    return context


def _users(values: Mapping[str, Any]) -> Users | None:
    for name, value in values.items():
        if not isinstance(value, str) or not _BCRYPT.fullmatch(value):
            raise ConfigError(f"the password of {clean(name)!r} is not a bcrypt hash; make one with htpasswd -nB")
    return Users(values) if values else None


def _headers(values: Mapping[str, Any]) -> dict[str, str]:
    if str(values.get("http2", "false")).lower() != "false":
        raise ConfigError("http2 is not supported; set it to false or leave it out")
    headers = section(values.get("headers"), "headers", _HEADERS)
    for name in headers:
        if not line(headers, name).isascii():
            raise ConfigError(f"{name} must be ASCII")
    return headers
