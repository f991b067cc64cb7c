"""Parses `HOST:PORT`, and Slurm's host lists such as `login,gpu[001-064,070]:19870`."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from fr_exporter.feeds.sidecars.discovery.source import Target, checked_host, split_port

MAX_HOSTS = 65536
_TOO_MANY = f"a list can name at most {MAX_HOSTS} hosts"


@dataclass(frozen=True)
class Hosts:
    name: str
    listed: tuple[Target, ...]
    interval: float = 3600.0

    def targets(self) -> list[Target]:
        return list(self.listed)


def parse(text: str) -> Hosts:
    written, port = split_port(text)
    hosts = [written] if ":" in written else list(itertools.islice(_expand(written), MAX_HOSTS + 1))
    if len(hosts) > MAX_HOSTS:
        raise ValueError(_TOO_MANY)
    return Hosts(text, tuple(Target(f"{checked_host(host)}:{port}") for host in dict.fromkeys(hosts)))


def _expand(hosts: str) -> Iterator[str]:
    for pattern in re.split(r",(?![^\[]*\])", hosts):
        pieces = re.split(r"\[([^\[\]]*)\]", pattern.strip())  # text and ranges take turns
        choices = [_numbers(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        yield from map("".join, itertools.product(*choices))


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for written in ranges.split(","):
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", written)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{written!r} is not a number or a rising range, such as 001-064")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(numbers) + len(span) > MAX_HOSTS:
            raise ValueError(_TOO_MANY)
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers
