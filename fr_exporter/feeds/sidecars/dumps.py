"""The dumps that sidecars have read, put together into worlds as one exporter with all the files would."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from fr_exporter.feeds.sidecars.sidecar_state import DumpShard, Key, SidecarState
from fr_exporter.model.dump import Dump
from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import Probe
from fr_exporter.model.source import Source
from fr_exporter.model.world import World
from fr_exporter.recorder.dumps.assemble import assemble
from fr_exporter.view import schema

log = logging.getLogger(__name__)

_ROWS_A_WORLD = 1 << 19  # of all its traces together, since one sidecar may have every dump
_FEWEST_ROWS = 128


class RelayedDumps:
    """A job writes its dumps as it dies, so they are kept for a while after their pod has gone."""

    def __init__(self, keep_seconds: float) -> None:
        self._keep_seconds = keep_seconds
        # Each world's shards by checksum, with when they were listed.
        self._shards: dict[Key, dict[int, tuple[DumpShard, SidecarState, float]]] = {}
        self._worlds: dict[Key, tuple[frozenset[int], Observation]] = {}
        self._fetching: dict[SidecarState, list[schema.DetailRequest]] = {}

    def gather(self, sidecars: Iterable[SidecarState], now: float) -> list[SidecarState]:
        """Returns the sidecars that must be asked for dumps. Of those that share a volume, one will do."""
        answering = [sidecar for sidecar in sidecars if not sidecar.problem]
        shards: dict[Key, dict[int, tuple[DumpShard, SidecarState, float]]] = defaultdict(dict)
        for key, known in self._shards.items():
            for checksum, (shard, sidecar, listed_at) in known.items():
                if (sidecar.problem or not sidecar.listed) and now - listed_at < self._keep_seconds:
                    shards[key][checksum] = shard, sidecar, listed_at
        lacking: dict[tuple[Key, int], tuple[SidecarState, schema.DumpPart]] = {}
        for sidecar in answering:
            for key, (part, fetched) in sidecar.dumps.items():
                known_shard = self._shards.get(key, {}).get(part.stamp)
                if found := fetched or (known_shard and known_shard[0]):
                    shards[key].setdefault(part.stamp, (found, sidecar, now))
                else:
                    lacking.setdefault((key, part.stamp), (sidecar, part))
        self._fetching = defaultdict(list)
        for (key, checksum), (sidecar, part) in lacking.items():
            if checksum not in shards[key]:
                rows = max(_ROWS_A_WORLD // max(part.size, 1), _FEWEST_ROWS)
                self._fetching[sidecar].append(schema.DetailRequest(schema.world_id(part.name, part.label), 0, rows))
                # What it had sent before stands until the new files have come.
                shards[key] |= {own: old for own, old in self._shards.get(key, {}).items() if old[1] is sidecar}
        self._shards = {key: own for key, own in shards.items() if own}
        return list(self._fetching)

    def query(self, sidecar: SidecarState) -> list[str]:
        """One world at a time, so that an answer stays within its limit."""
        return [f"dumps={want}" for want in self._fetching.get(sidecar, ())[:1]]

    def observations(self) -> list[Observation]:
        known, self._worlds = self._worlds, {}
        for key, shards in self._shards.items():
            same = key in known and known[key][0] == shards.keys()
            try:
                self._worlds[key] = known[key] if same else (frozenset(shards), _observe(key, shards))
            except Exception:  # any pod can answer, and one job's answers must not cost the others their verdicts
                log.exception("cannot assemble dumps", extra={"fields": {"training_job": key[0], "world": key[1]}})
                nothing = Observation(key[0], key[1], Source.SIDECAR_DUMPS, World(0, {}, {}), namespace=key[2])
                self._worlds[key] = frozenset(shards), nothing
        return [observation for _, observation in self._worlds.values()]


def _observe(key: Key, shards: Mapping[int, tuple[DumpShard, SidecarState, float]]) -> Observation:
    dumps: dict[int, tuple[Dump, SidecarState]] = {}
    for shard, sidecar, _ in shards.values():
        for dump in shard.dumps:
            if dump.rank.rank not in dumps or dump.rank.seen_at > dumps[dump.rank.rank][0].rank.seen_at:
                dumps[dump.rank.rank] = dump, sidecar
    own = [shard for shard, _, _ in shards.values()]
    unreadable = {number: why for shard in own for number, why in shard.unreadable.items() if number not in dumps}
    world = assemble([dump for dump, _ in dumps.values()], unreadable, max(shard.size for shard in own))
    # A sidecar's pod is a rank's only if it is the one sidecar that has its dump, and does not have them all.
    readers = Counter(dump.rank.rank for shard in own for dump in shard.dumps)
    homes = {n: sidecar.target for n, (_, sidecar) in dumps.items() if readers[n] == 1 and len(own) > 1}
    world = replace(
        world,
        last_known={number: Probe(pod=target.pod, node=target.node) for number, target in homes.items()},
        sidecars={number: target.address for number, target in homes.items()},
    )
    name, label, namespace = key
    origin = next((dump.origin for dump, _ in dumps.values() if dump.origin), None)
    written = {path: at for shard in own for path, at in shard.written.items()}
    attempt = origin.attempt if origin else ""
    return Observation(name, label, Source.SIDECAR_DUMPS, world, attempt, namespace=namespace, written=written)
