"""The hub's knowledge of its sidecars and their worlds. It does no I/O and reads no clock."""

from collections import defaultdict
from collections.abc import Iterable

from fr_exporter.feeds.feed import with_awaited_actors
from fr_exporter.feeds.sidecars.discovery import Target
from fr_exporter.feeds.sidecars.dumps import RelayedDumps
from fr_exporter.feeds.sidecars.joined import Joined
from fr_exporter.feeds.sidecars.link import Key, Link, Share
from fr_exporter.model.observation import Observation
from fr_exporter.model.records import SyncStatus


class Hub:
    def __init__(self, stall_after: float, keep_seconds: float) -> None:
        self._stall_after, self._keep_seconds = stall_after, keep_seconds
        self._worlds: dict[Key, Joined] = {}
        self._dumps = RelayedDumps(keep_seconds)
        self.links: dict[str, Link] = {}  # by address

    def list_targets(self, targets: Iterable[Target]) -> None:
        """Of two targets with one address, as on the host's network, the later stands."""
        known, self.links = self.links, {}
        for target in {target.address: target for target in targets}.values():
            link = known.get(target.address)
            self.links[target.address] = link if link and link.target == target else Link(target)
        for address, link in known.items():
            if self.links.get(address) is not link:
                link.listed, link.shares = False, {}

    def query(self, link: Link) -> str:
        wants = (self._worlds[key].want(share) for key, share in link.shares.items() if key in self._worlds)
        stepping = (key for key, share in link.shares.items() if share.part.has_steps and key in self._worlds)
        cursors = (self._worlds[key].steps.query for key in stepping)
        return "&".join([*(f"want={want}" for want in wants if want), *filter(None, cursors), *self._dumps.query(link)])

    def gather(self, now: float, fresh_for: float) -> list[Link]:
        """Sorts the latest answers into worlds. Returns the sidecars that must be asked for their detail."""
        shares: dict[Key, list[Share]] = defaultdict(list)
        for link in self.links.values():
            for key, share in link.shares.items():
                if now - share.looked_at <= fresh_for:
                    shares[key].append(share)
        self._worlds = {
            key: world
            for key, world in self._worlds.items()
            if key in shares or (now - world.reported_at < self._keep_seconds and world.out_of_touch)
        } | {key: Joined(key, self._stall_after) for key in shares.keys() - self._worlds.keys()}
        for key, world in self._worlds.items():
            world.follow(shares.get(key, ()), now)
        lacking = (share.link for key, own in shares.items() for share in own if self._worlds[key].lacks(share))
        lacking_dumps = self._dumps.gather(self.links.values(), now)
        return [link for link in dict.fromkeys([*lacking, *lacking_dumps]) if not link.problem]

    def observations(self, now: float) -> list[Observation]:
        strangers = [link for link in self.links.values() if link.problem and not link.shares]
        live = [world.observe(now, strangers) for world in self._worlds.values()]
        return with_awaited_actors(live, self.syncs()) + self._dumps.observations()

    def syncs(self) -> tuple[SyncStatus, ...]:
        return tuple(status for link in self.links.values() if not link.problem for status in link.syncs)

    def within_limit(self, observations: list[Observation], most: int) -> list[Observation]:
        """The newest, and beyond the limit every world in which ranks stand still or have failed."""
        newest = sorted(observations, key=lambda seen: -(seen.started_at or 0.0))
        return newest[:most] + [s for s in newest[most:] if s.key in self._worlds and self._worlds[s.key].troubled]

    @property
    def troubled(self) -> bool:
        return any(world.troubled and world.reported for world in self._worlds.values())
