from collections import defaultdict
from collections.abc import Iterable

from fr_exporter.model.verdict import Culprit, Doubt

Finding = Culprit | Doubt


class Findings:
    """The first finding against a rank stands, and evidence outranks doubt."""

    def __init__(self) -> None:
        self.culprits: dict[int, Culprit] = {}
        self.suspects: dict[int, str] = {}  # and why
        self.proven = False  # some cause is certain, whether or not its culprit is

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in list(findings):  # a cause may read this object as it goes
            self.proven |= finding.cause is not None
            if isinstance(finding, Culprit):
                self.culprits.setdefault(finding.rank, finding)
                self.suspects.pop(finding.rank, None)
            else:
                self.suspects |= {number: finding.reason for number in finding.ranks if number not in self}

    def __contains__(self, number: int) -> bool:
        return number in self.culprits or number in self.suspects

    @property
    def ranks(self) -> set[int]:
        return self.culprits.keys() | self.suspects.keys()

    def doubts(self) -> tuple[Doubt, ...]:
        """One for each reason, in the order in which they were found, which puts the most telling first."""
        ranks = defaultdict(list)
        for number, reason in self.suspects.items():
            ranks[reason].append(number)
        return tuple(Doubt(tuple(sorted(numbers)), reason) for reason, numbers in ranks.items())
