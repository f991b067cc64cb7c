"""Sorts dump files into worlds, and puts a world together again when one of its files has changed."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace

from fr_exporter.feeds.dumps.files import DumpFile
from fr_exporter.feeds.dumps.folders import places_of
from fr_exporter.feeds.dumps.job_names import job_name
from fr_exporter.feeds.dumps.joining import WorldFolders, join_folders
from fr_exporter.feeds.feed import DEFAULT_NAME
from fr_exporter.feeds.settings import Settings
from fr_exporter.model.dump import Dump, DumpSet
from fr_exporter.model.observation import Observation
from fr_exporter.model.sight import Coverage
from fr_exporter.model.snapshot import Unreadable
from fr_exporter.model.source import Source
from fr_exporter.model.text import clean
from fr_exporter.recorder.dumps.assemble import assemble
from fr_exporter.recorder.dumps.copies import better_of

Key = tuple[str, str]  # training job, world


@dataclass(frozen=True)
class DumpWorld:
    observation: Observation
    files: frozenset[DumpFile]
    notes: tuple[str, ...]
    settled: bool = False


class DumpWorlds:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.jobs: dict[Key, DumpWorld] = {}
        self.over_limit: list[Unreadable] = []

    def update(self, files: Collection[DumpFile]) -> bool:
        """Whether anything changed."""
        by_key = self._worlds(files)
        held = {key: frozenset(f for place in own.places for f in place.files) for key, own in by_key.items()}
        worlds = sorted(held.items(), key=lambda item: -max(f.found.stamp.modified_ns for f in item[1]))
        most = self._settings.max_jobs
        detail = f"{len(worlds) - most} older worlds are left out, over the limit of {most} (--max-jobs)"
        self.over_limit = [Unreadable(worlds[most][0][1], "limit", detail)] if len(worlds) > most else []
        jobs = {}
        for key, members in worlds[:most]:
            known = self.jobs.get(key)
            if known and (known.files, known.notes) == (members, tuple(by_key[key].notes)):
                jobs[key] = known
            else:
                jobs[key] = self._observe(key, by_key[key], members, known)
        changed = jobs.keys() != self.jobs.keys() or any(job is not self.jobs[key] for key, job in jobs.items())
        self.jobs = jobs
        return changed

    def settle(self) -> None:
        """Says that each world's dumps have all landed. The timings wait for that, and the verdict does not."""
        for key, entry in self.jobs.items():
            if not entry.settled:
                observation = replace(entry.observation, samples=entry.observation.samples + 1)
                self.jobs[key] = replace(entry, observation=observation, settled=True)

    def _observe(
        self, key: Key, folders: WorldFolders, files: frozenset[DumpFile], known: DumpWorld | None
    ) -> DumpWorld:
        dumps: dict[int, Dump] = {}
        for file in sorted(files, key=_preference):
            if dump := file.dump:
                dumps[dump.rank.rank] = better_of(dumps.get(dump.rank.rank), dump)
        unreadable = {f.found.name.rank: f.refusal.reason for f in files if f.refusal and not f.dump}
        settings = self._settings
        limit = settings.limits.ranks
        unreadable = {rank: why for rank, why in unreadable.items() if rank < limit}
        files_say = DumpSet(tuple(dumps.values()), unreadable, settings.world_size)
        world = assemble(*files_say)
        world = replace(world, notes=(*folders.notes, *world.notes))
        origin = next((dump.origin for dump in dumps.values() if dump.origin), None)
        written = {os.path.join(f.found.root.path, f.found.relative): f.found.stamp.modified_ns / 1e9 for f in files}
        observation = Observation(
            *key,
            source=Source.DUMPS,
            world=replace(world, coverage=Coverage.OUT_OF_SCOPE) if settings.local_ranks_only else world,
            written=written,
            dumps=files_say,
            samples=known.observation.samples if known else 0,
            attempt=origin.attempt if origin else "",
            folder=clean(os.path.commonpath([place.path or "/" for place in folders.places]), 512),
        )
        return DumpWorld(observation, files, tuple(folders.notes))

    def _worlds(self, files: Collection[DumpFile]) -> dict[Key, WorldFolders]:
        worlds: dict[Key, WorldFolders] = {}
        for folders in join_folders(places_of(files), self._settings.folders):
            first, (root, folder) = folders.places[0], _shared_place(folders)
            origin = next((place.origin for place in folders.places if place.origin), None)
            name = self._settings.training_job or (
                clean(origin.job or DEFAULT_NAME) if origin else job_name(root, folder)
            )
            label = clean(origin.world if origin else "/".join(filter(None, (folder, first.suffix))) or DEFAULT_NAME)
            while (name, label) in worlds:  # the same subfolder in two dump directories, or two runs in one
                label = clean(f"{first.path if len(folders.places) > 1 else root}/{label}")
            worlds[name, label] = folders
        return worlds


def _shared_place(folders: WorldFolders) -> tuple[str, str]:
    """The directory and the folder below it, without the names that differ between hosts."""
    root = os.path.commonpath([place.root for place in folders.places])
    paths = [place.path[len(root) :].strip("/").split("/") for place in folders.places]
    return root, "/".join(names[0] for names in zip(*paths, strict=False) if len(set(names)) == 1)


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
