"""Reads configuration files in Prometheus's formats.

A key that we would not honour is refused, since it may be the one that protects.
"""

import os
import ssl
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from fr_exporter.files import read_regular
from fr_exporter.model.text import clean

TLS_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}


class ConfigError(ValueError):
    """A bad configuration. The message is one line that names the cause, and never a secret."""


def read_bytes(path: str, megabytes: int = 1) -> bytes:
    try:
        return read_regular(path, megabytes)
    except OSError as error:
        raise ConfigError(error.strerror) from None


def read_yaml(path: str, megabytes: int = 1) -> object:
    import yaml

    class Loader(yaml.BaseLoader):  # every value is text, so a user can be called `no` or `007`
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
            mapping = super().construct_mapping(node, deep)
            if len(mapping) < len(node.value):
                raise ConfigError(f"a key is repeated in the section that begins on line {node.start_mark.line + 1}")
            return mapping

    try:
        return yaml.load(read_bytes(path, megabytes), Loader)  # from bytes, so that it goes by the byte order mark
    except yaml.MarkedYAMLError as error:
        where = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"not valid YAML{where}: {clean(error.problem or '')}") from None
    except (yaml.YAMLError, RecursionError):
        raise ConfigError("not YAML text") from None


def section(value: object, name: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    if value in (None, "", "~", "null"):
        return {}
    if not isinstance(value, dict):
        raise ConfigError(f"{name} must be a mapping of keys to values")
    for key in value:
        if keys is not None and key not in keys:
            raise ConfigError(f"{clean(key)!r} in {name} is not supported; the keys there are {', '.join(keys)}")
    return value


def line(values: Mapping[str, Any], key: str) -> str:
    value = values[key]
    if not isinstance(value, str) or not value or not value.isprintable():
        raise ConfigError(f"{clean(key)} must be one line of text")
    return value


def choice(values: Mapping[str, Any], key: str, choices: Mapping[str, Any], default: str) -> Any:
    value = line(values, key) if key in values else default
    if value not in choices:
        raise ConfigError(f"{key}: {clean(value)} is not supported; choose from {', '.join(choices)}")
    return choices[value]


def named_files(values: Mapping[str, Any], beside: str) -> dict[str, str]:
    """The paths in the keys that end in `_file`, which are relative to the file that names them."""
    return {key: os.path.join(os.path.dirname(beside), line(values, key)) for key in values if key.endswith("_file")}


def require_readable(files: Mapping[str, str]) -> None:
    for key, path in files.items():
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise ConfigError(f"{key}: cannot read {path}")


def limit_versions(context: ssl.SSLContext, values: Mapping[str, Any]) -> None:
    context.minimum_version = choice(values, "min_version", TLS_VERSIONS, "TLS12")
    context.maximum_version = choice(values, "max_version", TLS_VERSIONS, "TLS13")
    if context.minimum_version > context.maximum_version:
        raise ConfigError("min_version is above max_version")


def load_identity(context: ssl.SSLContext, files: Mapping[str, str]) -> None:
    try:
        context.load_cert_chain(files["cert_file"], files["key_file"], password=_no_passphrase)
    except OSError:
        raise ConfigError("cert_file and key_file are not a PEM certificate and its own key") from None


def load_authority(context: ssl.SSLContext, files: Mapping[str, str], key: str) -> None:
    try:
        context.load_verify_locations(files[key])
    except OSError:
        raise ConfigError(f"{key} holds no PEM certificate") from None


def _no_passphrase() -> NoReturn:
    """Refuses an encrypted key, or OpenSSL would ask for its passphrase on the terminal."""
    raise ConfigError("key_file is encrypted; give a key with no passphrase")
