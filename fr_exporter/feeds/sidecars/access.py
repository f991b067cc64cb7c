"""Reads the TLS and password settings with which the hub calls sidecars, in Prometheus's HTTP client format."""

import base64
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fr_exporter import config_file
from fr_exporter.config_file import ConfigError, line, section

_TLS_KEYS = ("ca_file", "cert_file", "key_file", "server_name", "insecure_skip_verify", "min_version", "max_version")
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class ClientAccess:
    tls: ssl.SSLContext | None = None
    server_name: str | None = None  # that certificates must bear, since few name a pod's address
    authorization: str | None = field(default=None, repr=False)  # the header's value


def read_access(path: str) -> ClientAccess:
    """Reads the file, or raises ValueError. A `tls_config` section, even an empty one, turns HTTPS on."""
    top = section(config_file.read_yaml(path), "the file", ("tls_config", "basic_auth"))
    tls = section(top.get("tls_config"), "tls_config", _TLS_KEYS)
    user = section(top.get("basic_auth"), "basic_auth", ("username", "username_file", "password", "password_file"))
    return ClientAccess(
        _tls(tls, config_file.named_files(tls, path)) if "tls_config" in top else None,
        line(tls, "server_name") if "server_name" in tls else None,
        _authorization(user, config_file.named_files(user, path)) if "basic_auth" in top else None,
    )


def _tls(values: Mapping[str, Any], files: Mapping[str, str]) -> ssl.SSLContext:
    config_file.require_readable(files)
    if ("cert_file" in files) != ("key_file" in files):
        raise ConfigError("cert_file and key_file need each other")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    config_file.limit_versions(context, values)
    if "ca_file" in files:
        config_file.load_authority(context, files, "ca_file")
    else:
        context.load_default_certs()
    if "cert_file" in files:
        config_file.load_identity(context, files)
    if config_file.choice(values, "insecure_skip_verify", _BOOLEANS, "false"):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _authorization(values: Mapping[str, Any], files: Mapping[str, str]) -> str:
    config_file.require_readable(files)
    username, password = (_given(key, values, files) for key in ("username", "password"))
    return f"Basic {base64.b64encode(f'{username}:{password}'.encode()).decode()}"


def _given(key: str, values: Mapping[str, Any], files: Mapping[str, str]) -> str:
    if (key in values) == (f"{key}_file" in files):
        raise ConfigError(f"basic_auth needs one of {key} and {key}_file")
    if key in values:
        return line(values, key)
    try:
        return line({key: config_file.read_bytes(files[f"{key}_file"]).decode("utf-8-sig").strip()}, key)
    except UnicodeDecodeError:
        raise ConfigError(f"{key}_file is not UTF-8 text") from None
