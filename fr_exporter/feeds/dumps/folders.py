"""Groups dump files by folder, and tells whether two such groups show one run of one job."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fr_exporter.feeds.dumps.files import DumpFile
from fr_exporter.model.dump import Dump, Origin
from fr_exporter.model.rank import Members
from fr_exporter.model.trace import Trace
from fr_exporter.recorder.dumps.copies import last_call

_USUAL_TIMEOUT = 600.0
_TOGETHER = 30.0  # seconds, in which no job starts again and gets as far
_COMPARED = 32  # collectives of a group


@dataclass(frozen=True, eq=False)
class DumpFolder:
    """The dumps of one world in one folder."""

    root: str
    folder: str
    suffix: str  # tells the worlds of one folder apart
    files: tuple[DumpFile, ...]

    @cached_property
    def path(self) -> str:
        return os.path.join(self.root, self.folder).rstrip("/")

    @cached_property
    def dumps(self) -> list[Dump]:
        return [file.dump for file in self.files if file.dump]

    @cached_property
    def origin(self) -> Origin | None:
        return next((dump.origin for dump in self.dumps if dump.origin), None)

    @cached_property
    def newest(self) -> Dump | None:
        return max(self.dumps, key=lambda dump: (last_call(dump), dump.rank.seen_at), default=None)

    @cached_property
    def size(self) -> int:
        """0 where it is not stated."""
        return self.newest.size if self.newest and self.newest.recorder.states_members else 0

    @cached_property
    def timeout(self) -> float:
        """The ranks of one hang stop within a timeout of each other, and the next attempt begins only after it."""
        timeouts = [position.timeout for position in self.newest.rank.positions.values()] if self.newest else []
        return min(filter(None, timeouts), default=_USUAL_TIMEOUT)

    @cached_property
    def ranks(self) -> frozenset[int]:
        """Without those that an earlier attempt left behind."""
        since = (last_call(self.newest) if self.newest else 0.0) - self.timeout
        current = (dump.rank.rank for dump in self.dumps if not dump.rank.trace or last_call(dump) >= since)
        return frozenset(current if self.dumps else (file.found.name.rank for file in self.files))

    @cached_property
    def members(self) -> dict[str, Members]:
        return {g.label: g.members for dump in self.dumps for g in dump.rank.groups if g.members is not None}


def places_of(files: Collection[DumpFile]) -> list[DumpFolder]:
    folders = defaultdict(list)
    for file in files:
        if file.dump or file.reported:
            folders[file.found.root.path, file.found.name.folder].append(file)
    return [
        DumpFolder(root, folder, suffix, tuple(part))
        for (root, folder), members in sorted(folders.items())
        for suffix, part in _split(members)
    ]


def difference(one: DumpFolder, other: DumpFolder) -> str:
    """Why they are not one run. Empty where they may be."""
    a, b = one.newest, other.newest
    if a is None or b is None:
        return ""
    if one.size and other.size and one.size != other.size:
        return "the jobs have different sizes"
    if any(other.members.get(label, members) != members for label, members in one.members.items()):
        return "their groups have different members"
    if not (a.rank.trace and b.rank.trace):
        apart = abs(a.rank.seen_at - b.rank.seen_at)
        return "they were written at different times" if apart > max(one.timeout, other.timeout) else ""
    if abs(last_call(a) - last_call(b)) >= min(one.timeout, other.timeout) and not _paused_together(a, b):
        return "their last calls were made at different times"
    return "they made different calls" if _differ_in_history(a.rank.trace, b.rank.trace) else ""


def share_a_process(one: DumpFolder, other: DumpFolder) -> bool | None:
    """Two dumps of one recorder have entries in common, to the nanosecond. None where no rank has entries in both."""
    theirs = {dump.rank.rank: dump.rank.trace for dump in other.dumps if dump.rank.trace}
    pairs = [(d.rank.trace, theirs[d.rank.rank]) for d in one.dumps if d.rank.trace and d.rank.rank in theirs]
    return (
        any(np.isin(a.created[-1], b.created) or np.isin(b.created[-1], a.created) for a, b in pairs) if pairs else None
    )


def _paused_together(*dumps: Dump) -> bool:
    """After a long pause, a rank that never comes back has made its last call long before the others make theirs.
    They made that call with it, and it was still there to write its dump when they had made the later ones."""
    earlier, later = sorted(dumps, key=last_call)
    behind, ahead = earlier.rank.trace, later.rank.trace
    if not (behind and ahead):
        return False
    row = ahead.row(behind.labels[behind.group[-1]], int(behind.sequence[-1]))
    together = row is not None and abs(ahead.created[row] - behind.created[-1]) < _TOGETHER
    return together and earlier.rank.seen_at > last_call(later)


def _differ_in_history(a: Trace, b: Trace) -> bool:
    """In all that is compared, since a mismatch in some may be the very fault."""
    same = Counter[bool]()
    for label in set(a.labels) & set(b.labels):
        own = {int(a.sequence[row]): a.calls[a.call[row]].signature for row in a.rows(label)[:_COMPARED]}
        for row in b.rows(label)[:_COMPARED]:
            if signature := own.get(int(b.sequence[row])):
                same[signature == b.calls[b.call[row]].signature] += 1
    return a.gapless and b.gapless and not same[True] and same[False] > 2


def _split(files: list[DumpFile]) -> Iterator[tuple[str, list[DumpFile]]]:
    """One folder is one world, unless it holds torchft's replicas, or several prefixes that each repeat a rank.
    Prefixes that share no rank differ by a host's name."""
    good = [file for file in files if file.dump]
    ranks = defaultdict(set)
    for file in good:
        ranks[file.found.name.prefix].add(file.found.name.rank)
    uses = Counter(rank for held in ranks.values() for rank in held)
    by_prefix = len(ranks) > 1 and all(any(uses[rank] > 1 for rank in held) for held in ranks.values())
    replica_size = max((file.dump.size for file in good if file.dump and file.dump.replica), default=0)
    parts = defaultdict(list)
    for file in files:
        name = file.found.name
        if (by_prefix and name.prefix not in ranks) or (replica_size and not file.dump):
            continue
        replica = f"replica{name.rank // replica_size}" if replica_size else ""
        parts["/".join(filter(None, (name.prefix if by_prefix else "", replica)))].append(file)
    yield from sorted(parts.items())
