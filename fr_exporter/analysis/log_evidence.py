"""Derives suspects and signs of a hang from a job's log. Beside dumps it decides nothing, since they say more."""

from collections.abc import Iterator

from fr_exporter.analysis.findings import Findings
from fr_exporter.model.log_facts import LogFacts
from fr_exporter.model.sight import Coverage
from fr_exporter.model.verdict import Cause, Doubt, Reason
from fr_exporter.model.world import World


def suspects(world: World, found: Findings) -> Iterator[Doubt]:
    """A rank that the log points at may have been waiting where it has no line, so it is no culprit."""
    if not explained_by_a_death(world, found):
        yield from (Doubt(named.ranks, Reason.GAP, named.reason) for named in _facts(world).named)


def shows_a_hang(world: World) -> bool:
    facts = _facts(world)
    return bool(facts.unnamed_waits) or any(named.hung for named in facts.named)


def explained_by_a_death(world: World, found: Findings) -> bool:
    """A launcher stops the other ranks without a word of theirs, so their silence then says nothing."""
    return world.coverage is Coverage.UNLOGGED and any(own.cause is Cause.DEAD for own in found.culprits.values())


def _facts(world: World) -> LogFacts:
    return world.log if world.log and world.coverage is Coverage.UNLOGGED else LogFacts()
