"""Sorts dump files into worlds, and puts a world together again when one of its files has changed."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from fr_exporter.feeds.dumps.files import DumpFile
from fr_exporter.feeds.feed import DEFAULT_NAME
from fr_exporter.feeds.settings import Settings
from fr_exporter.model.observation import Observation
from fr_exporter.model.sight import Gap
from fr_exporter.model.snapshot import Unreadable
from fr_exporter.model.text import clean
from fr_exporter.recorder.assemble import assemble
from fr_exporter.recorder.dump import Dump

Key = tuple[str, str]  # training job, world


@dataclass(frozen=True)
class DumpJob:
    observation: Observation
    files: frozenset[DumpFile]
    settled: bool = False


class DumpWorlds:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.jobs: dict[Key, DumpJob] = {}
        self.over_limit: list[Unreadable] = []

    def update(self, files: Collection[DumpFile]) -> bool:
        """Whether anything changed."""
        worlds = sorted(self._worlds(files).items(), key=lambda item: -max(f.found.stamp.modified_ns for f in item[1]))
        most = self._settings.max_jobs
        detail = f"{len(worlds) - most} older worlds are left out, over the limit of {most} (--max-jobs)"
        self.over_limit = [Unreadable(worlds[most][0][1], "limit", detail)] if len(worlds) > most else []
        jobs = {}
        for key, members in worlds[:most]:
            known = self.jobs.get(key)
            jobs[key] = known if known and known.files == members else self._observe(key, members, known)
        changed = jobs.keys() != self.jobs.keys() or any(job is not self.jobs[key] for key, job in jobs.items())
        self.jobs = jobs
        return changed

    def settle(self) -> None:
        """Says that each world's dumps have all landed. The timings wait for that, and the verdict does not."""
        for key, entry in self.jobs.items():
            if not entry.settled:
                observation = replace(entry.observation, samples=entry.observation.samples + 1)
                self.jobs[key] = DumpJob(observation, entry.files, settled=True)

    def _observe(self, key: Key, files: frozenset[DumpFile], known: DumpJob | None) -> DumpJob:
        dumps: dict[int, Dump] = {}
        for file in sorted(files, key=_preference):
            if file.dump:
                dumps[file.dump.rank.rank] = file.dump
        unreadable = {f.found.name.rank: f.refusal.reason for f in files if f.refusal and not f.dump}
        limit = self._settings.limits.ranks
        world = assemble(dumps.values(), {rank: why for rank, why in unreadable.items() if rank < limit})
        found = min((file.found for file in files), key=lambda found: found.relative)
        origin = next((dump.origin for dump in dumps.values() if dump.origin), None)
        written = {os.path.join(f.found.root.path, f.found.relative): f.found.stamp.modified_ns / 1e9 for f in files}
        observation = Observation(
            *key,
            source="dumps",
            world=replace(world, gap=Gap.OUT_OF_SCOPE) if self._settings.local_ranks_only else world,
            written=written,
            samples=known.observation.samples if known else 0,
            attempt=origin.attempt if origin else "",
            folder=clean(os.path.join(found.root.path, found.name.folder).rstrip("/"), 512),
        )
        return DumpJob(observation, files)

    def _worlds(self, files: Collection[DumpFile]) -> dict[Key, frozenset[DumpFile]]:
        folders = defaultdict(list)
        for file in files:
            if file.dump or file.reported:
                folders[file.found.root.path, file.found.name.folder].append(file)
        worlds: dict[Key, frozenset[DumpFile]] = {}
        for (root, folder), members in sorted(folders.items()):
            origin = next((file.dump.origin for file in members if file.dump and file.dump.origin), None)
            by_place = folder.partition("/")[0] or os.path.basename(root) or "/"
            name = self._settings.training_job or clean((origin.job or DEFAULT_NAME) if origin else by_place)
            for suffix, part in _split(members):
                label = clean(origin.world if origin else "/".join(filter(None, (folder, suffix))) or DEFAULT_NAME)
                while (name, label) in worlds:  # the same subfolder in two dump directories
                    label = clean(f"{root}/{label}")
                worlds[name, label] = frozenset(part)
        return worlds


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


def _preference(file: DumpFile) -> tuple[object, ...]:
    """Of a rank's two files the newer wins, and if both show the same, the one with frames."""
    rank = file.dump.rank if file.dump else None
    newest = float(rank.trace.created[-1]) if rank and rank.trace else 0.0
    return (
        round(file.found.stamp.modified_ns / 1e10),
        newest,
        bool(rank and rank.last_call),
        file.found.stamp.modified_ns,
    )
