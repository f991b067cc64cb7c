"""One row for each cause, and one file for each detector. A detector gets what the ones before it have found."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fr_exporter.analysis.causes import absent, dead, deadlock, frozen, hung_gpu, mismatch, unresponsive
from fr_exporter.analysis.findings import Finding, Findings
from fr_exporter.analysis.situation import Situation
from fr_exporter.model.verdict import Cause, Culprit, Verdict
from fr_exporter.model.world import World

Detector = Callable[[Situation, Findings], Iterator[Finding]]
Test = Callable[[World, Verdict, Culprit], bool]


def _never(world: World, verdict: Verdict, culprit: Culprit) -> bool:
    return False


def _always(world: World, verdict: Verdict, culprit: Culprit) -> bool:
    return True


class CauseRow(NamedTuple):
    detectors: dict[int, Detector]  # by their place in the order of all detectors
    advice: str
    cannot_resume: Test = _never  # the proof that lets the job be ended at once
    urgent: Test = _never  # it pages at once without that proof
    on_the_cpu: bool = False  # the fault is where the rank's stack is, and not at the call that it made
    against_node: bool = True
    against_line: bool = True


CAUSES = {
    Cause.DEAD: CauseRow(
        {1: dead.find},
        "Read the end of its log, and its node's kernel log for an out-of-memory kill.",
        cannot_resume=_always,
        against_line=False,
    ),
    Cause.MISMATCH: CauseRow(
        {2: mismatch.find},
        "Look for a branch or a shape that depends on the rank's own data.",
        cannot_resume=mismatch.all_are_blocked,
        against_node=False,
    ),
    Cause.FROZEN: CauseRow(
        {3: frozen.find, 6: hung_gpu.find},
        "A GPU has stopped finishing work. Look for Xid errors and link faults on that node.",
        urgent=frozen.is_inside_the_call,
        against_line=False,
    ),
    Cause.ABSENT: CauseRow(
        {4: absent.find},
        "Find what runs in place of that call: read the rank's stack and log, and check its data loader.",
        on_the_cpu=True,
    ),
    Cause.UNRESPONSIVE: CauseRow(
        {5: unresponsive.find},
        "Take its stack from outside, with py-spy dump, and check its node for memory pressure.",
        on_the_cpu=True,
    ),
    Cause.DEADLOCK: CauseRow(
        {7: deadlock.find},
        "Look for a branch that changes the order of its collectives.",
        cannot_resume=deadlock.all_are_blocked,
        against_node=False,
    ),
}
# The most direct evidence first, since the first finding against a rank stands.
DETECTORS = [find for _, find in sorted(place for row in CAUSES.values() for place in row.detectors.items())]
