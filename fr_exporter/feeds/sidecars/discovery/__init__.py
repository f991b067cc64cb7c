"""Finds sidecars. Each kind of source is one file."""

import re

from fr_exporter.feeds.sidecars.discovery import dns, file_sd, hosts, kubernetes
from fr_exporter.feeds.sidecars.discovery.source import Discoverer, DiscoveryError, Target

__all__ = ["Discoverer", "DiscoveryError", "Target", "parse_source", "split_sources"]

# Host lists and selectors hold commas but no colon, so a source ends at the first comma after its port.
_SOURCE = re.compile(r"[\s,]*(file:[^,]*|(?:k8s:)?(?:\[[^\]]*\]|[^:])*:?[^,]*)")


def parse_source(text: str) -> Discoverer:
    """Parses one value of --sidecars, without contacting anything. Raises ValueError."""
    try:
        if text.startswith("dns+"):
            return dns.parse(text)
        if text.startswith("file:"):
            return file_sd.parse(text)
        if text.startswith("k8s:"):
            return kubernetes.parse(text)
        return hosts.parse(text)
    except ValueError as error:
        raise ValueError(f"{text!r}: {error}") from None


def split_sources(text: str) -> list[str]:
    """The sources in an environment variable, which has commas between them."""
    return [source.strip() for source in _SOURCE.findall(text) if source.strip()]
