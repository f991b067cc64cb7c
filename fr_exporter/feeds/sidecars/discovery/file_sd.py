"""Discovers sidecars by `file:PATH`, a file in the format of Prometheus's file-based discovery."""

import os
from dataclasses import dataclass, field

import msgspec

from fr_exporter.config_file import read_bytes, read_yaml
from fr_exporter.feeds.sidecars.discovery.source import DiscoveryError, Target, checked_host, split_port
from fr_exporter.model.text import clean

_MAX_MEGABYTES = 32


class _Group(msgspec.Struct, forbid_unknown_fields=True):
    targets: list[str] | None = None
    labels: dict[str, str] | None = None


@dataclass
class FileSd:
    name: str
    path: str
    interval: float = 2.0
    _stamp: object = None
    _listed: list[Target] = field(default_factory=list)

    def targets(self) -> list[Target]:
        try:
            status = os.stat(self.path)
            stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
            if stamp != self._stamp:
                self._listed, self._stamp = _read(self.path), stamp
        except OSError as error:
            raise DiscoveryError(f"{self.path}: {error.strerror}") from None
        except (ValueError, msgspec.MsgspecError, RecursionError) as error:
            raise DiscoveryError(f"{self.path}: {clean(str(error), 300)}") from None
        return list(self._listed)


def parse(text: str) -> FileSd:
    if not (path := text.removeprefix("file:")):
        raise ValueError("expected a path after file:")
    return FileSd(text, path)


def _read(path: str) -> list[Target]:
    if path.endswith(".json"):
        document = msgspec.json.decode(read_bytes(path, _MAX_MEGABYTES).decode("utf-8-sig"))
    else:
        document = read_yaml(path, _MAX_MEGABYTES)
    if document is None:  # as it is for a moment while a program rewrites it
        raise ValueError("the file is empty; write [] for no targets")
    groups = msgspec.convert(document, list[_Group])
    return list(dict.fromkeys(_target(each, group.labels or {}) for group in groups for each in group.targets or ()))


def _target(written: str, labels: dict[str, str]) -> Target:
    try:
        host, port = split_port(written)
        known = (clean(labels.get(name, "")) for name in ("namespace", "pod", "node"))
        return Target(f"{checked_host(host)}:{port}", *known)
    except ValueError as error:
        raise ValueError(f"{written!r}: {error}") from None
