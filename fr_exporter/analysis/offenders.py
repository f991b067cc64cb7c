"""Attributes repeated incidents to a node or to a line of code."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from fr_exporter.analysis.causes import CAUSES
from fr_exporter.model.incident import CulpritRecord, Incident, Offender, Outcome
from fr_exporter.model.verdict import Cause, Kind

_MOST_NODES = 2  # an incident with culprits on more nodes than this says nothing of any of them


def offenders(incidents: Iterable[Incident]) -> tuple[tuple[Offender, ...], tuple[Offender, ...]]:
    """The nodes and the lines, each the worst first. A line that has stopped jobs on several nodes always counts."""
    findings = [
        (incident, node, line)
        for incident in incidents
        # A pause that paged nobody and then ended is nobody's fault.
        if incident.slowdown or incident.paged or incident.outcome in (Outcome.ENDED, Outcome.RESTARTED)
        for node, line in _places(incident)
    ]
    jobs_on: dict[str, set[tuple[str, str]]] = defaultdict(set)  # by node
    nodes_of: dict[str, dict[tuple[str, str], set[str]]] = defaultdict(lambda: defaultdict(set))  # by line and job
    for incident, node, line in findings:
        jobs_on[node].add(incident.owner)
        nodes_of[line][incident.owner].add(node)
    only_on: dict[tuple[str, frozenset[str]], int] = defaultdict(int)
    for line, jobs in nodes_of.items():
        for own in jobs.values():
            only_on[line, frozenset(own)] += 1

    nodes: dict[str, dict[str, Incident]] = defaultdict(dict)
    lines: dict[str, dict[str, Incident]] = defaultdict(dict)
    for incident, node, line in findings:
        # The line is the better explanation if it has stopped as many jobs on other nodes as this node has in all.
        elsewhere = len(nodes_of[line]) - only_on[line, frozenset({node})]
        by_the_line = bool(line) and (not node or elsewhere >= len(jobs_on[node]))
        if by_the_line or (line and elsewhere):
            lines[line][incident.id] = incident
        if node and not by_the_line:
            nodes[node][incident.id] = incident
    return _ranked(nodes), _ranked(lines)


def _places(incident: Incident) -> list[tuple[str, str]]:
    """The node and the line of each of its findings."""
    if incident.culprits:
        return [(_node(incident, culprit), _line(culprit)) for culprit in incident.culprits]
    return [(node, "") for node in incident.nodes if len(incident.nodes) <= _MOST_NODES]


def _node(incident: Incident, culprit: CulpritRecord) -> str:
    by_the_code = not CAUSES[culprit.cause].against_node or (
        culprit.error and culprit.kind is not Kind.DEVICE_ERROR and culprit.cause is Cause.DEAD
    )
    widespread = len({other.node for other in incident.culprits}) > _MOST_NODES
    return "" if by_the_code or widespread else culprit.node


def _line(culprit: CulpritRecord) -> str:
    return culprit.where if CAUSES[culprit.cause].against_line else ""


def _ranked(found: Mapping[str, Mapping[str, Incident]]) -> tuple[Offender, ...]:
    listed = (Offender(name, len({i.owner for i in own.values()}), tuple(own.values())) for name, own in found.items())
    return tuple(sorted(listed, key=lambda offender: (-offender.jobs, -len(offender.incidents), offender.name)))
