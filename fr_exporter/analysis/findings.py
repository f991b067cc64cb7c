"""Collects the detectors' culprits and doubts for one world."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from fr_exporter.analysis.proof import proved
from fr_exporter.model.verdict import Culprit, Doubt
from fr_exporter.model.world import World

Finding = Culprit | Doubt


class Findings:
    """The first finding against a rank stands, and evidence outranks doubt. No culprit gets in without its proof."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.culprits: dict[int, Culprit] = {}
        self.suspects: dict[int, Doubt] = {}  # each without its ranks
        self.proven = False  # some cause is certain, whether or not its culprit is

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in list(findings):  # a detector may read this object as it goes
            if isinstance(finding, Culprit):
                finding = proved(finding, self._world.ranks.get(finding.rank))
            self.proven |= finding.cause is not None
            if isinstance(finding, Culprit):
                self.culprits.setdefault(finding.rank, finding)
                self.suspects.pop(finding.rank, None)
            else:
                self.suspects |= dict.fromkeys((n for n in finding.ranks if n not in self), replace(finding, ranks=()))

    def __contains__(self, number: int) -> bool:
        return number in self.culprits or number in self.suspects

    @property
    def ranks(self) -> set[int]:
        return self.culprits.keys() | self.suspects.keys()

    def doubts(self) -> tuple[Doubt, ...]:
        """One doubt for each reason, in the order in which they were found, which puts the most telling first."""
        ranks = defaultdict(list)
        for number, doubt in self.suspects.items():
            ranks[doubt].append(number)
        return tuple(replace(doubt, ranks=tuple(sorted(numbers))) for doubt, numbers in ranks.items())
