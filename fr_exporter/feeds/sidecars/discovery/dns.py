"""Discovers sidecars by `dns+NAME:PORT`: every address of a name, such as that of a headless Service."""

import socket
from dataclasses import dataclass

from fr_exporter.feeds.sidecars.discovery.source import DiscoveryError, Target, address, checked_host, split_port


@dataclass(frozen=True)
class Dns:
    name: str
    host: str
    port: int
    interval: float = 5.0

    def targets(self) -> list[Target]:
        """Resolves the name. The resolver's own timeouts bound the call."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except OSError as error:
            raise DiscoveryError(f"cannot resolve {self.host}: {error.strerror}") from None
        # A pod with an address in each family is one sidecar, and nothing in DNS says which two belong together.
        found = [each for each in found if each[0] == socket.AF_INET] or found
        return [Target(address(ip, self.port)) for ip in sorted({str(each[4][0]) for each in found})]


def parse(text: str) -> Dns:
    host, port = split_port(text.removeprefix("dns+"))
    return Dns(text, checked_host(host), port)
