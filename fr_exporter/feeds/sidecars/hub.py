"""Keeps the hub's sidecars, and sorts their answers into worlds. It does no I/O and reads no clock."""

from collections import defaultdict
from collections.abc import Iterable

from fr_exporter.feeds.feed import with_awaited_actors
from fr_exporter.feeds.sidecars.discovery import Target
from fr_exporter.feeds.sidecars.dumps import RelayedDumps
from fr_exporter.feeds.sidecars.merged_world import MergedWorld
from fr_exporter.feeds.sidecars.sidecar_state import Key, SidecarState, WorldShard
from fr_exporter.model.observation import Observation
from fr_exporter.model.records import SyncStatus
from fr_exporter.model.snapshot import WorldStatus

ROUNDS = 3  # of requests in one poll: for heartbeats, for the odd ranks' detail, and for their peers'


class Hub:
    def __init__(self, stall_after: float, keep_seconds: float) -> None:
        self._stall_after, self._keep_seconds = stall_after, keep_seconds
        self._worlds: dict[Key, MergedWorld] = {}
        self._dumps = RelayedDumps(keep_seconds)
        self.sidecars: dict[str, SidecarState] = {}  # by address

    def list_targets(self, targets: Iterable[Target]) -> None:
        """Updates the list of sidecars. If two have one address, as on the host's network, the later counts."""
        known, self.sidecars = self.sidecars, {}
        for target in {target.address: target for target in targets}.values():
            sidecar = known.get(target.address)
            self.sidecars[target.address] = sidecar if sidecar and sidecar.target == target else SidecarState(target)
        for address, sidecar in known.items():
            if self.sidecars.get(address) is not sidecar:
                sidecar.listed, sidecar.shards = False, {}

    def unfold(self, judged: Iterable[WorldStatus]) -> None:
        """From now on, fetches all the detail of the worlds whose verdict has asked for it."""
        for job in judged:
            if job.verdict.wants_detail and job.key in self._worlds:
                self._worlds[job.key].folding.unfold()

    def query(self, sidecar: SidecarState) -> str:
        wants = (self._worlds[key].want(shard) for key, shard in sidecar.shards.items() if key in self._worlds)
        stepping = (key for key, shard in sidecar.shards.items() if shard.part.has_steps and key in self._worlds)
        cursors = (self._worlds[key].steps.query for key in stepping)
        return "&".join(
            [*(f"want={want}" for want in wants if want), *filter(None, cursors), *self._dumps.query(sidecar)]
        )

    def gather(self, now: float, fresh_for: float) -> list[SidecarState]:
        """Sorts the latest answers into worlds. Returns the sidecars that must be asked for their detail."""
        shards: dict[Key, list[WorldShard]] = defaultdict(list)
        for sidecar in self.sidecars.values():
            for key, shard in sidecar.shards.items():
                if now - shard.looked_at <= fresh_for:
                    shards[key].append(shard)
        self._worlds = {
            key: world
            for key, world in self._worlds.items()
            if key in shards or (now - world.reported_at < self._keep_seconds and world.out_of_touch)
        } | {key: MergedWorld(key, self._stall_after) for key in shards.keys() - self._worlds.keys()}
        for key, world in self._worlds.items():
            world.follow(shards.get(key, ()), now)
        lacking = (shard.sidecar for key, own in shards.items() for shard in own if self._worlds[key].lacks(shard))
        lacking_dumps = self._dumps.gather(self.sidecars.values(), now)
        return [sidecar for sidecar in dict.fromkeys([*lacking, *lacking_dumps]) if not sidecar.problem]

    def observations(self, now: float) -> list[Observation]:
        unidentified = [sidecar for sidecar in self.sidecars.values() if sidecar.problem and not sidecar.shards]
        live = [world.observe(now, unidentified) for world in self._worlds.values()]
        return with_awaited_actors(live, self.syncs()) + self._dumps.observations()

    def syncs(self) -> tuple[SyncStatus, ...]:
        return tuple(status for sidecar in self.sidecars.values() if not sidecar.problem for status in sidecar.syncs)

    def within_limit(self, observations: list[Observation], most: int) -> list[Observation]:
        """The newest, and beyond the limit every world in which ranks stand still or have failed."""
        newest = sorted(observations, key=lambda seen: -(seen.started_at or 0.0))
        return newest[:most] + [s for s in newest[most:] if s.key in self._worlds and self._worlds[s.key].needs_detail]

    @property
    def needs_detail(self) -> bool:
        return any(world.needs_detail and world.reported for world in self._worlds.values())
