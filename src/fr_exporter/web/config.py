"""Prometheus's web configuration file. A key that we would not honour is refused: it may be the one that protects."""

import logging
import os
import re
import ssl
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from fr_exporter.files import read_regular
from fr_exporter.model.text import clean
from fr_exporter.web.users import Users

log = logging.getLogger(__name__)

_MAX_MB = 1
_TLS_KEYS = ("cert_file", "key_file", "client_auth_type", "client_ca_file", "min_version", "max_version")
_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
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


class ConfigError(Exception):
    """One line that names the cause, and never a secret."""


@dataclass(frozen=True)
class Access:
    tls: ssl.SSLContext | None = None
    users: Users | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    files: tuple[str, ...] = ()  # that it was read from


class ConfigFile:
    """Follows the file and those it names, since certificates and passwords are replaced under a running server."""

    def __init__(self, path: str) -> None:
        """Raises ConfigError."""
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


def read_config(path: str) -> Access:
    top = _section(_parse(path), "the file", ("tls_server_config", "http_server_config", "basic_auth_users"))
    tls = _section(top.get("tls_server_config"), "tls_server_config", _TLS_KEYS)
    files = {key: os.path.join(os.path.dirname(path), _text(tls, key)) for key in tls if key.endswith("_file")}
    return Access(
        _tls(tls, files) if tls else None,
        _users(_section(top.get("basic_auth_users"), "basic_auth_users")),
        _headers(_section(top.get("http_server_config"), "http_server_config", ("headers", "http2"))),
        (path, *files.values()),
    )


def _parse(path: str) -> object:
    import yaml

    class Loader(yaml.BaseLoader):  # every value is text, so a user can be called `no` or `007`
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
            mapping = super().construct_mapping(node, deep)
            if len(mapping) < len(node.value):
                raise ConfigError(f"a key is repeated in the section that begins on line {node.start_mark.line + 1}")
            return mapping

    try:
        return yaml.load(read_regular(path, _MAX_MB), Loader)  # from bytes, so that it goes by the byte order mark
    except OSError as error:
        raise ConfigError(error.strerror) from None
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"not valid YAML{line}: {clean(error.problem or '')}") from None
    except (yaml.YAMLError, RecursionError):
        raise ConfigError("not YAML text") from None


def _section(value: object, name: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    if value in (None, "", "~", "null"):
        return {}
    if not isinstance(value, dict):
        raise ConfigError(f"{name} must be a mapping of keys to values")
    for key in value:
        if keys is not None and key not in keys:
            raise ConfigError(f"{clean(key)!r} in {name} is not supported; the keys there are {', '.join(keys)}")
    return value


def _text(section: Mapping[str, Any], key: str) -> str:
    value = section[key]
    if not isinstance(value, str) or not value or not value.isprintable():
        raise ConfigError(f"{clean(key)} must be one line of text")
    return value


def _choice(section: Mapping[str, Any], key: str, choices: Mapping[str, Any], default: str) -> Any:
    value = _text(section, key) if key in section else default
    if value not in choices:
        raise ConfigError(f"{key}: {clean(value)} is not supported; choose from {', '.join(choices)}")
    return choices[value]


def _tls(section: Mapping[str, Any], files: Mapping[str, str]) -> ssl.SSLContext:
    if not {"cert_file", "key_file"} <= files.keys():
        raise ConfigError("tls_server_config needs both cert_file and key_file")
    for key, path in files.items():
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise ConfigError(f"{key}: cannot read {path}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = _choice(section, "min_version", _VERSIONS, "TLS12")
    context.maximum_version = _choice(section, "max_version", _VERSIONS, "TLS13")
    context.verify_mode = _choice(section, "client_auth_type", _CLIENT_AUTH, "NoClientCert")
    if context.minimum_version > context.maximum_version:
        raise ConfigError("min_version is above max_version")
    if ("client_ca_file" in files) != (context.verify_mode != ssl.CERT_NONE):
        raise ConfigError("client_ca_file and a client_auth_type that verifies clients need each other")
    try:
        context.load_cert_chain(files["cert_file"], files["key_file"], password=_no_passphrase)
    except OSError:
        raise ConfigError("cert_file and key_file are not a PEM certificate and its own key") from None
    try:
        if "client_ca_file" in files:
            context.load_verify_locations(files["client_ca_file"])
    except OSError:
        raise ConfigError("client_ca_file holds no PEM certificate") from None
    return context


def _no_passphrase() -> NoReturn:
    """Or OpenSSL would ask for it on the terminal."""
    raise ConfigError("key_file is encrypted; give a key with no passphrase")


def _users(section: Mapping[str, Any]) -> Users | None:
    for name, value in section.items():
        if not isinstance(value, str) or not _BCRYPT.fullmatch(value):
            raise ConfigError(f"the password of {clean(name)!r} is not a bcrypt hash; make one with htpasswd -nB")
    return Users(section) if section else None


def _headers(section: Mapping[str, Any]) -> dict[str, str]:
    if str(section.get("http2", "false")).lower() != "false":
        raise ConfigError("http2 is not supported; set it to false or leave it out")
    headers = _section(section.get("headers"), "headers", _HEADERS)
    for name in headers:
        if not _text(headers, name).isascii():
            raise ConfigError(f"{name} must be ASCII")
    return headers
