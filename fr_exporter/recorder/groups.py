"""Reads process groups' members, and gives each group a label that every member arrives at by itself."""

import functools
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fr_exporter.backends import Backend
from fr_exporter.model.rank import Group, Members
from fr_exporter.model.text import clean
from fr_exporter.recorder.refusal import Limits

DEFAULT = "0"
_REMEMBERED = 8192
_parsed: dict[tuple[int, str], tuple[str, Members | None]] = {}


class Declared(NamedTuple):
    """A group as its source states it."""

    backend: Backend
    name: str
    description: str
    members: Members | None

    @property
    def key(self) -> str:
        """The probe's name for the group."""
        return f"{self.backend.name}:{self.name}"


def parse_members(text: str) -> Members | None:
    """Parses a group's ranks. All ranks repeat the same long text, and comparing it is ten times cheaper than hashing
    it."""
    known = _parsed.get(key := (len(text), text[:32]))
    if known is None or known[0] != text:
        if len(_parsed) >= _REMEMBERED:
            _parsed.clear()
        known = _parsed[key] = (text, compact(json.loads(text)))
    return known[1]


def compact(ranks: Sequence[int]) -> Members | None:
    if not ranks:
        return None
    if not all(type(rank) is int and 0 <= rank < Limits.ranks for rank in ranks):
        raise ValueError(f"a group's members are not ranks below {Limits.ranks}")
    step = ranks[1] - ranks[0] if len(ranks) > 1 else 1
    if step > 0 and len(even := range(ranks[0], ranks[-1] + 1, step)) == len(ranks) and list(even) == list(ranks):
        return even
    return tuple(ranks)


def from_runs(runs: Iterable[Sequence[int]]) -> Members | None:
    """Expands the probe's form of members, which is [first, count, step] for each run."""
    spans = [range(first, first + count * step, step) for first, count, step in runs]
    if sum(map(len, spans)) > Limits.ranks:
        raise ValueError(f"a group has over {Limits.ranks} members")
    if len(spans) == 1 and spans[0] and spans[0].step > 0 and 0 <= spans[0][0] <= spans[0][-1] < Limits.ranks:
        return spans[0]
    return compact([rank for span in spans for rank in span])


def label_groups(rank: int, declared: Sequence[Declared]) -> list[Group]:
    groups = [_group(d, d.members is None or rank in d.members) for d in declared]
    uses = Counter(group.label for group in groups)
    return [
        group._replace(label=clean(f"{group.label}:{d.name}")) if uses[group.label] > 1 else group
        for group, d in zip(groups, declared, strict=True)
    ]


@functools.lru_cache(maxsize=1 << 14)
def _group(declared: Declared, is_member: bool) -> Group:
    backend, name, description, members = declared
    description = "" if description == "undefined" else clean(description, 64)
    if not is_member:  # after split_group; who shares the group is then unknown
        return on_backend(Group(name, description, None, False, comparable=False), backend)
    if members is not None and not re.fullmatch("[0-9]{1,9}", name):
        # Members can hash a name differently, and one name can be several groups. They agree on who is in it.
        key = (members[0], members[-1], len(members)) if isinstance(members, range) else members
        name = f"{description or 'group'}@{members[0]}-{zlib.crc32(repr(key).encode()):08x}"
    return on_backend(Group(name, description, members, False), backend)


def on_backend(group: Group, backend: Backend) -> Group:
    """Labels a group for a backend. `group` must have its bare name as its label."""
    return group._replace(
        label=clean(f"{backend.name}:{group.label}"), on_device=backend.on_device, dumps_alone=backend.dumps_alone
    )
