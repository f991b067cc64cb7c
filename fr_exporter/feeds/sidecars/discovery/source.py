"""The interface that every kind of discovery implements."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Protocol

from fr_exporter.model.text import clean

_HOST_NAME = re.compile(r"(?=.{1,254}$)([A-Za-z0-9_-]{1,63}\.)*[A-Za-z0-9_-]{1,63}\.?")


class DiscoveryError(Exception):
    """One line that says why the list could not be had this time."""


@dataclass(frozen=True)
class Target:
    """One sidecar. What discovery does not know is empty."""

    address: str  # host:port or [v6]:port
    namespace: str = ""
    pod: str = ""
    node: str = ""

    @property
    def place(self) -> str:
        return " on ".join(filter(None, ("/".join(filter(None, (self.namespace, self.pod))), self.node)))


class Discoverer(Protocol):
    @property
    def name(self) -> str:
        """The source as the user wrote it."""

    @property
    def interval(self) -> float:
        """Seconds to leave between calls of `targets`."""

    def targets(self) -> list[Target]:
        """The sidecars that the source lists now. Blocks for a bounded time, and raises DiscoveryError."""


def split_port(text: str) -> tuple[str, int]:
    """Raises ValueError."""
    if "://" in text:
        raise ValueError("expected HOST:PORT, with no scheme; --sidecars.config.file turns HTTPS on")
    before, colon, port = text.rpartition(":")
    if not (colon and re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise ValueError("expected a port at the end, such as :19870")
    return before, int(port)


def checked_host(host: str) -> str:
    """A name or an address as it stands before a port. Raises ValueError."""
    if ":" in host:
        if not (host.startswith("[") and host.endswith("]")):
            raise ValueError("an IPv6 address goes in brackets, as in [fd00::1]:19870")
        return f"[{ipaddress.IPv6Address(host[1:-1])}]"
    if not _HOST_NAME.fullmatch(host):
        raise ValueError(f"{clean(host)!r} is not a host name")
    return host


def address(ip: str, port: int) -> str:
    return f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"
