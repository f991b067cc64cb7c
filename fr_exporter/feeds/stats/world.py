"""Builds one world from its ranks' stats files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fr_exporter.feeds.feed import world_of_probes
from fr_exporter.feeds.settings import Settings
from fr_exporter.feeds.stats.file_reader import StatsFileReader
from fr_exporter.model.gap import Gap
from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import Rank
from fr_exporter.model.sight import Coverage
from fr_exporter.model.source import Source

_SAMPLES_SETTLE_SECONDS = 1.0  # ranks sample at the same instant, and their files follow one by one


class LiveWorld:
    def __init__(self, name: str, label: str, settings: Settings) -> None:
        self._name, self._label, self._settings = name, label, settings
        self._samples = 0
        self._sampled_at: float | None = None

    def note_sample(self, clock: float) -> None:
        self._sampled_at = clock

    def observe(
        self,
        members: Sequence[StatsFileReader],
        parents: Mapping[StatsFileReader, StatsFileReader],
        now: float,
        clock: float,
        dump_visible: Callable[[str], bool],
    ) -> Observation:
        identities = [member.identity for member in members if member.identity]
        ranks = (_beside(self._placed(m.rank(now, clock, dump_visible)), parents.get(m)) for m in members)
        sampled = self._sampled_at is not None and clock - self._sampled_at >= _SAMPLES_SETTLE_SECONDS
        if sampled and not any(member.loading for member in members):
            self._samples, self._sampled_at = self._samples + 1, None
        return Observation(
            self._name,
            self._label,
            Source.PROBE,
            world_of_probes(ranks, max(identity.size for identity in identities), Coverage.OUT_OF_SCOPE),
            identities[0].attempt,
            min(identity.started_at for identity in identities),
            samples=self._samples,
            steps=tuple(filter(None, (member.steps() for member in members))),
        )

    def _placed(self, rank: Rank) -> Rank:
        pod, node = self._settings.pod, self._settings.node
        return replace(rank, probe=replace(rank.probe, pod=pod, node=node)) if rank.probe and (pod or node) else rank


def _beside(rank: Rank, parent: StatsFileReader | None) -> Rank:
    """The child of a rank, such as a checkpoint's, advances for as long as that rank does."""
    if parent is None or parent.pulse is None or parent.end:
        return rank
    idle_seconds = min(rank.idle_seconds, parent.pulse.idle_seconds)
    return replace(rank, idle_seconds=idle_seconds, gaps=rank.gaps | {Gap.HELPER_PROCESS})
