"""One world, put together from the shards of its sidecars."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fr_exporter.feeds.feed import world_of_probes
from fr_exporter.feeds.sidecars.folding import Folding
from fr_exporter.feeds.sidecars.sidecar_state import Key, SidecarState, WorldShard
from fr_exporter.feeds.sidecars.steps import StepFetcher
from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import Probe, Rank
from fr_exporter.model.sight import Coverage
from fr_exporter.model.source import Source
from fr_exporter.model.text import clean
from fr_exporter.model.world import World
from fr_exporter.view import schema

_ROWS_A_WORLD = 1 << 21  # of all its traces together, which is whole rings up to a thousand ranks
_FEWEST_ROWS = 128
_SAMPLING_SECONDS_A_POD = 0.06  # between two fetches of a running world's traces
_SILENT_SECONDS = 2.0  # a folded rank must be heard, since its heartbeat is taken to be fresh
_NAMED = 3


class MergedWorld:
    def __init__(self, key: Key, stall_after: float) -> None:
        self._key, self._stall_after = key, stall_after
        self._id = schema.world_id(*key[:2])
        self._shards: Sequence[WorldShard] = ()
        self._homes: dict[int, tuple[SidecarState, Probe]] = {}  # where each rank was last seen
        self._ended: dict[int, Rank] = {}  # an end stays true when its pod has gone
        self._size, self._attempt = 0, ""
        self._started_at: float | None = None
        self._samples = 0
        self._counted: Mapping[SidecarState, int] = {}  # each sidecar's samples, as of the last fetch of traces
        self._sampled_at = 0.0
        self._sampling = self.needs_detail = False
        self.reported_at = 0.0
        self.folding = Folding()
        self.steps = StepFetcher(self._id)

    def follow(self, shards: Sequence[WorldShard], now: float) -> None:
        """`shards` are those that are fresh."""
        self._shards = shards = _latest_run(shards)
        if not shards:
            return
        still = [self._needs_detail(pulse) for shard in shards for pulse in shard.part.pulses]
        self.needs_detail = any(still)
        if self.needs_detail:
            self.folding.follow(shards, [shard for shard in shards if self._is_odd(shard)], all_still=all(still))
        else:
            self.folding = Folding()
        started = [at for shard in shards if (at := shard.started_at)]
        ends = [rank.end.latest for rank in self._ended.values() if rank.end]
        if started and (self._started_at is None or (ends and min(started) > min(ends))):
            self._started_at, self._homes, self._ended = min(started), {}, {}
            self.steps.restart()
        self._size, self._attempt = max(shard.part.size for shard in shards), clean(shards[0].part.attempt)
        self.reported_at = now
        if now - self._sampled_at >= _SAMPLING_SECONDS_A_POD * len(shards):
            # Ranks sample at one instant. Traces from before and after it would have nothing in common.
            renewed = sum(shard.part.samples != self._counted.get(shard.sidecar, 0) for shard in shards)
            self._sampling = self._sampling or renewed > 0.9 * len(shards)

    def want(self, shard: WorldShard) -> schema.DetailRequest | None:
        """What to ask of the shard's sidecar. None while all ranks run, since their heartbeats are then enough."""
        if self._in_full(shard) or (self._sampling and not self.needs_detail):
            rows = max(_ROWS_A_WORLD // self._size, _FEWEST_ROWS)
        elif not shard.probes or not _plain(shard):
            rows = 0
        else:
            return None
        return schema.DetailRequest(self._id, shard.part.stamp if shard.detail else 0, rows)

    def lacks(self, shard: WorldShard) -> bool:
        """Whether the shard's detail must be fetched before its ranks can be judged."""
        return shard.detail is None and self.want(shard) is not None

    @property
    def reported(self) -> bool:
        return bool(self._shards)

    @property
    def out_of_touch(self) -> bool:
        """Whether a sidecar of the world cannot be reached, as opposed to having forgotten the world."""
        return any(sidecar.problem or not sidecar.listed for sidecar, _ in self._homes.values())

    def observe(self, now: float, unidentified: Sequence[SidecarState]) -> Observation:
        """`unidentified` are sidecars that fail and have never said whose they are."""
        usable = [s for s in self._shards if s.detail or (s.probes and _plain(s) and not self._in_full(s))]
        ranks = {rank.rank: rank for shard in usable for rank in self._ranks_of(shard)}
        for shard in self._shards:
            if shard.detail:
                self._homes |= {number: (shard.sidecar, probe) for number, probe in shard.probes.items()}
                self._ended |= {number: ranks[number] for number, probe in shard.probes.items() if probe.end}
            elif not shard.probes:
                home = (shard.sidecar, Probe(pod=shard.sidecar.target.pod, node=shard.sidecar.target.node))
                self._homes |= {pulse.rank: home for pulse in shard.part.pulses}
        world = world_of_probes((self._ended | ranks).values(), self._size, Coverage.UNREACHABLE)
        if self.needs_detail or len(world.ranks) < world.size:
            world = replace(
                world, sidecars={number: sidecar.target.address for number, (sidecar, _) in self._homes.items()}
            )
        sampled = self._sampled(usable, now) if self._sampling and not self._folded(usable) else None
        name, label, namespace = self._key
        return Observation(
            name,
            label,
            Source.SIDECARS,
            self._explained(world, unidentified) if len(world.ranks) < world.size else world,
            self._attempt,
            self._started_at,
            namespace,
            samples=self._samples,
            sampled=sampled,
            steps=self.steps.take([shard.part.steps for shard in self._shards], now),
        )

    def _in_full(self, shard: WorldShard) -> bool:
        return self.needs_detail and not self.folding.folds(shard)

    def _folded(self, shards: Sequence[WorldShard]) -> bool:
        return self.needs_detail and any(map(self.folding.folds, shards))

    def _ranks_of(self, shard: WorldShard) -> list[Rank]:
        in_full = self._in_full(shard)
        return shard.ranks(in_full=in_full, folded=self.needs_detail and not in_full)

    def _is_odd(self, shard: WorldShard) -> bool:
        """Whether one of its ranks may be holding up others: it neither just runs nor just waits."""
        return any(
            not pulse.plain
            or pulse.silent_seconds >= _SILENT_SECONDS
            or (pulse.rank not in shard.waiting and self._needs_detail(pulse))
            for pulse in shard.part.pulses
        )

    def _needs_detail(self, pulse: schema.RankHeartbeat) -> bool:
        """Whether the rank stands still or has failed. It says so early, so that the detail arrives before it is
        needed."""
        threshold = min(self._stall_after, pulse.timeout or self._stall_after) / 2
        still = max(pulse.idle_seconds, pulse.silent_seconds) >= threshold
        return still if pulse.ended is None else not pulse.ended

    def _sampled(self, shards: Sequence[WorldShard], now: float) -> World:
        self._sampling, self._sampled_at, self._samples = False, now, self._samples + 1
        self._counted = {shard.sidecar: shard.part.samples for shard in shards}
        ranks = (rank for shard in shards if shard.detail for rank in shard.ranks(in_full=True))
        return world_of_probes(ranks, self._size, Coverage.UNREACHABLE)

    def _explained(self, world: World, unidentified: Sequence[SidecarState]) -> World:
        missing = [number for number in range(world.size) if number not in world.ranks]
        homes = {number: self._homes[number] for number in missing if number in self._homes}
        reasons = {sidecar: _why(sidecar, probe) for sidecar, probe in homes.values()}
        set_aside = {number: reasons[sidecar] for number, (sidecar, _) in homes.items()}
        if own := [sidecar for sidecar in unidentified if sidecar.target.namespace == self._key[2]]:
            others = f", and {len(own) - _NAMED} more sidecars fail" if len(own) > _NAMED else ""
            reason = f"no sidecar reports it; {'; '.join(_why(sidecar, Probe()) for sidecar in own[:_NAMED])}{others}"
            set_aside = dict.fromkeys(missing, reason) | set_aside
        last_known = {number: probe for number, (_, probe) in homes.items()}
        unanswering = frozenset(n for n, (sidecar, _) in homes.items() if sidecar.unanswering)
        return replace(world, set_aside=set_aside, last_known=last_known, unanswering=unanswering)


def _plain(shard: WorldShard) -> bool:
    """Whether the shard's ranks just run, both now and in its last detail, which a pause that has ended outdates."""
    was_plain = all(p.recorder == "on" and not p.pause and not p.end for p in shard.probes.values())
    return was_plain and all(pulse.plain for pulse in shard.part.pulses)


def _latest_run(shards: Sequence[WorldShard]) -> list[WorldShard]:
    """The shards of the job's latest run, oldest first. Pods of an earlier run can linger with the same label."""
    ordered = sorted(shards, key=lambda shard: shard.started_at or 0.0)
    began = (ordered[-1].started_at or 0.0) if ordered else 0.0
    return [
        s for s in ordered if any(p.ended is None or p.seen_at + s.offset + s.error >= began for p in s.part.pulses)
    ]


def _why(sidecar: SidecarState, probe: Probe) -> str:
    pod, node = probe.pod or sidecar.target.pod, probe.node or sidecar.target.node or probe.host
    place = (
        " ".join(filter(None, (pod and f"in pod {pod}", node and f"on node {node}"))) or f"at {sidecar.target.address}"
    )
    if not sidecar.listed:
        return f"the sidecar {place} has gone"
    if sidecar.problem:
        return f"the sidecar {place} {sidecar.problem.detail}"
    return f"the sidecar {place} has no recent word of it"
