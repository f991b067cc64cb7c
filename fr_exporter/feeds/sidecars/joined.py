"""One world, put together from the shares of its sidecars."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fr_exporter.feeds.feed import world_of_probes
from fr_exporter.feeds.sidecars.link import Key, Link, Share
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
_NAMED = 3


class Joined:
    def __init__(self, key: Key, stall_after: float) -> None:
        self._key, self._stall_after = key, stall_after
        self._id = schema.world_id(*key[:2])
        self._shares: Sequence[Share] = ()
        self._homes: dict[int, tuple[Link, Probe]] = {}  # where each rank was last seen
        self._ended: dict[int, Rank] = {}  # an end stays true when its pod has gone
        self._size, self._attempt = 0, ""
        self._started_at: float | None = None
        self._samples = 0
        self._counted: Mapping[Link, int] = {}  # each sidecar's samples, as of the last fetch of traces
        self._sampled_at = 0.0
        self._sampling = self.troubled = False
        self.reported_at = 0.0
        self.steps = StepFetcher(self._id)

    def follow(self, shares: Sequence[Share], now: float) -> None:
        """`shares` are those that are fresh."""
        self._shares = shares = _latest_run(shares)
        if not shares:
            return
        self.troubled = any(self._troubles(pulse) for share in shares for pulse in share.part.pulses)
        started = [at for share in shares if (at := share.started_at)]
        ends = [rank.end.latest for rank in self._ended.values() if rank.end]
        if started and (self._started_at is None or (ends and min(started) > min(ends))):
            self._started_at, self._homes, self._ended = min(started), {}, {}
            self.steps.restart()
        self._size, self._attempt = max(share.part.size for share in shares), clean(shares[0].part.attempt)
        self.reported_at = now
        if now - self._sampled_at >= _SAMPLING_SECONDS_A_POD * len(shares):
            # Ranks sample at one instant. Traces from before and after it would have nothing in common.
            renewed = sum(share.part.samples != self._counted.get(share.link, 0) for share in shares)
            self._sampling = self._sampling or renewed > 0.9 * len(shares)

    def want(self, share: Share) -> schema.Want | None:
        """A pod whose ranks all run is asked for nothing more than their pulses."""
        if self.troubled or self._sampling:
            rows = max(_ROWS_A_WORLD // self._size, _FEWEST_ROWS)
        elif not share.probes or not _plain(share):
            rows = 0
        else:
            return None
        return schema.Want(self._id, share.part.stamp if share.detail else 0, rows)

    def lacks(self, share: Share) -> bool:
        """It must be asked again before its ranks can be judged."""
        return share.detail is None and self.want(share) is not None

    @property
    def reported(self) -> bool:
        return bool(self._shares)

    @property
    def out_of_touch(self) -> bool:
        """As opposed to a world that its sidecars have forgotten."""
        return any(link.problem or not link.listed for link, _ in self._homes.values())

    def observe(self, now: float, strangers: Sequence[Link]) -> Observation:
        """`strangers` are sidecars that fail and have never said whose they are."""
        usable = [s for s in self._shares if s.detail or (s.probes and _plain(s) and not self.troubled)]
        ranks = {rank.rank: rank for share in usable for rank in share.ranks(in_full=self.troubled)}
        for share in self._shares:
            if share.detail:
                self._homes |= {number: (share.link, probe) for number, probe in share.probes.items()}
                self._ended |= {number: ranks[number] for number, probe in share.probes.items() if probe.end}
            elif not share.probes:
                home = (share.link, Probe(pod=share.link.target.pod, node=share.link.target.node))
                self._homes |= {pulse.rank: home for pulse in share.part.pulses}
        world = world_of_probes((self._ended | ranks).values(), self._size, Coverage.UNREACHABLE)
        if self.troubled or len(world.ranks) < world.size:
            world = replace(world, sidecars={number: link.target.address for number, (link, _) in self._homes.items()})
        sampled = self._sampled(usable, now) if self._sampling else None
        name, label, namespace = self._key
        return Observation(
            name,
            label,
            Source.SIDECARS,
            self._explained(world, strangers) if len(world.ranks) < world.size else world,
            self._attempt,
            self._started_at,
            namespace,
            samples=self._samples,
            sampled=sampled,
            steps=self.steps.take([share.part.steps for share in self._shares], now),
        )

    def _troubles(self, pulse: schema.Pulse) -> bool:
        """Early, so that the detail is here by the time that it counts."""
        threshold = min(self._stall_after, pulse.timeout or self._stall_after) / 2
        still = max(pulse.idle_seconds, pulse.silent_seconds) >= threshold
        return still if pulse.ended is None else not pulse.ended

    def _sampled(self, shares: Sequence[Share], now: float) -> World:
        self._sampling, self._sampled_at, self._samples = False, now, self._samples + 1
        self._counted = {share.link: share.part.samples for share in shares}
        ranks = (rank for share in shares if share.detail for rank in share.ranks(in_full=True))
        return world_of_probes(ranks, self._size, Coverage.UNREACHABLE)

    def _explained(self, world: World, strangers: Sequence[Link]) -> World:
        missing = [number for number in range(world.size) if number not in world.ranks]
        homes = {number: self._homes[number] for number in missing if number in self._homes}
        reasons = {link: _why(link, probe) for link, probe in homes.values()}
        set_aside = {number: reasons[link] for number, (link, _) in homes.items()}
        if own := [link for link in strangers if link.target.namespace == self._key[2]]:
            others = f", and {len(own) - _NAMED} more sidecars fail" if len(own) > _NAMED else ""
            reason = f"no sidecar reports it; {'; '.join(_why(link, Probe()) for link in own[:_NAMED])}{others}"
            set_aside = dict.fromkeys(missing, reason) | set_aside
        last_known = {number: probe for number, (_, probe) in homes.items()}
        unanswering = frozenset(n for n, (link, _) in homes.items() if link.unanswering)
        return replace(world, set_aside=set_aside, last_known=last_known, unanswering=unanswering)


def _plain(share: Share) -> bool:
    """Now, and when its detail last came: a pause that has ended leaves a detail that says otherwise."""
    was_plain = all(p.recorder == "on" and not p.pause and not p.end for p in share.probes.values())
    return was_plain and all(pulse.plain for pulse in share.part.pulses)


def _latest_run(shares: Sequence[Share]) -> list[Share]:
    """A job that is run again can have the same label, while pods of the earlier run linger. Oldest first."""
    ordered = sorted(shares, key=lambda share: share.started_at or 0.0)
    began = (ordered[-1].started_at or 0.0) if ordered else 0.0
    return [
        s for s in ordered if any(p.ended is None or p.seen_at + s.offset + s.error >= began for p in s.part.pulses)
    ]


def _why(link: Link, probe: Probe) -> str:
    pod, node = probe.pod or link.target.pod, probe.node or link.target.node or probe.host
    place = " ".join(filter(None, (pod and f"in pod {pod}", node and f"on node {node}"))) or f"at {link.target.address}"
    if not link.listed:
        return f"the sidecar {place} has gone"
    if link.problem:
        return f"the sidecar {place} {link.problem.detail}"
    return f"the sidecar {place} has no recent word of it"
