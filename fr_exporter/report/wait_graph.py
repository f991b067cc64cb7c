"""Builds the graph of who waits on whom. Ranks that wait alike, equally far from the cause, are one node."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fr_exporter.model.verdict import Cause, Wait
from fr_exporter.report.frames import own_line
from fr_exporter.report.grammar import agreeing, counted, past
from fr_exporter.report.roles import Role, Roles

MAX_LEVELS = 4
MAX_NODES_A_LEVEL = 5
_UNSEEN = -1  # stands for the members out of sight


@dataclass(frozen=True)
class Node:
    level: int  # 0 for those that the others wait on
    role: Role
    ranks: tuple[int, ...]  # empty for the members out of sight
    badge: str
    doing: str
    detail: str


class Edge(NamedTuple):
    waiter: int  # an index of nodes
    awaited: int
    direct: bool  # False where it only shares an operation with ranks that are stuck


@dataclass(frozen=True)
class WaitGraph:
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]

    @property
    def loops(self) -> bool:
        return any(self.nodes[edge.waiter].level == self.nodes[edge.awaited].level == 0 for edge in self.edges)


class _Link(NamedTuple):
    waiters: Sequence[int]
    targets: Sequence[int]
    direct: bool
    wait: Wait | None


def wait_graph(roles: Roles) -> WaitGraph:
    links = list(_links(roles))
    waiting = set(roles.verdict.waiting)
    roots = {*roles.culprits, *roles.doubts} | {n for link in links if link.direct for n in link.targets} - waiting
    level, via = _spread(roots, links)
    level |= dict.fromkeys(waiting - level.keys(), 1 if roots else 0)

    classes: dict[int, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number in sorted(level):
        key = _root_key(roles, number) if number in roots else _waiter_key(roles, number, via.get(number))
        classes[min(level[number], MAX_LEVELS - 1)][key].append(number)
    nodes: list[Node] = []
    node_of: dict[int, int] = {}
    for depth in sorted(classes):
        ordered = sorted(classes[depth].values(), key=lambda ranks: (roles.role(ranks[0]), -len(ranks)))
        shown = ordered if len(ordered) <= MAX_NODES_A_LEVEL else ordered[: MAX_NODES_A_LEVEL - 1]
        for ranks in shown:
            node_of |= dict.fromkeys(ranks, len(nodes))
            nodes.append(_root(roles, ranks) if ranks[0] in roots else _waiters(roles, depth, ranks, via))
        if rest := sorted(number for ranks in ordered[len(shown) :] for number in ranks):
            node_of |= dict.fromkeys(rest, len(nodes))
            # The mildest role among them: a box must not accuse a rank for the company that it keeps.
            role, seen = max(map(roles.role, rest)), tuple(number for number in rest if number != _UNSEEN)
            nodes.append(Node(depth, role, seen, "others", f"in {len(ordered) - len(shown)} other places", ""))
    return WaitGraph(tuple(nodes), _edges(roles, links, level, via, node_of))


def _links(roles: Roles) -> Iterator[_Link]:
    blamed: dict[str, list[int]] = {}
    for wait in roles.waits:
        members = roles.world.groups[wait.group].members or ()
        targets = [*wait.awaited, *wait.uncertain]
        if wait.sequence:  # a member can have called it and still hold it up: frozen, dead, or with other arguments
            if wait.group not in blamed:
                blamed[wait.group] = [number for number in members if roles.role(number) < Role.WAITING]
            targets += [n for n in blamed[wait.group] if _holds_up(roles, n, wait, alone=not wait.awaited)]
        elif not targets:
            ends = (end for t in roles.world.ranks[wait.waiters[0]].transfers for end in (t.source, t.destination))
            targets = [end for end in ends if end not in roles.world.ranks and end in roles.doubts]
        if not targets and wait.unseen:
            targets = [roles.world.size if roles.world.size in roles.doubts else _UNSEEN]  # dumps may lack the last one
        yield _Link(wait.waiters, targets or wait.waiters, bool(targets), wait)
    dead = [number for number, culprit in roles.culprits.items() if culprit.cause is Cause.DEAD]
    for number in roles.verdict.waiting:
        if transfers := roles.world.ranks[number].transfers:
            yield _Link([number], [end for t in transfers for end in (t.source, t.destination)], False, None)
        elif dead and number not in roles.wait_of and roles.ended([number]):
            yield _Link([number], dead, True, None)


def _holds_up(roles: Roles, number: int, wait: Wait, alone: bool) -> bool:
    rank = roles.world.ranks.get(number)
    position = rank.positions.get(wait.group) if rank else None
    finished = position is not None and (position.completed or 0) >= (wait.sequence or 0)
    if culprit := roles.culprits.get(number):
        return not finished or culprit.cause is Cause.MISMATCH
    return alone and not finished


def _spread(roots: set[int], links: list[_Link]) -> tuple[dict[int, int], dict[int, _Link]]:
    """Walks breadth first from the roots, along direct waits and then along shared operations."""
    level, via = dict.fromkeys(roots, 0), {}
    for only_direct in (True, False):
        towards: dict[int, list[int]] = defaultdict(list)
        for index, link in enumerate(links):
            for target in link.targets if link.direct or not only_direct else ():
                towards[target].append(index)
        frontiers: dict[int, list[int]] = defaultdict(list)
        for number, depth in level.items():
            frontiers[depth].append(number)
        followed: set[int] = set()
        depth = 0
        while frontiers[depth]:
            reached = {index for number in frontiers[depth] for index in towards.get(number, ())} - followed
            followed |= reached
            depth += 1
            for link in (links[index] for index in sorted(reached)):
                for number in link.waiters:
                    if number not in level:
                        level[number], via[number] = depth, link
                        frontiers[depth].append(number)
    return level, via


def _edges(
    roles: Roles, links: list[_Link], level: Mapping[int, int], via: Mapping[int, _Link], node_of: Mapping[int, int]
) -> tuple[Edge, ...]:
    edges: dict[tuple[int, int], bool] = {}
    for link in links:
        own = [number for number in link.waiters if via.get(number) is link]
        nearer = {node_of[n] for n in link.targets if n in level and level[n] < level[own[0]]} if own else set()
        pairs = {(waiter, target) for waiter in {node_of[number] for number in own} for target in nearer}
        if link.wait and link.wait.awaited:  # the arrows that close a cycle
            on_cycle = {node_of[number] for number in link.waiters if roles.may_be_on_a_cycle(number)}
            pairs |= {(waiter, node_of[target]) for waiter in on_cycle for target in link.wait.awaited}
        edges |= {pair: link.direct or edges.get(pair, False) for pair in pairs if pair[0] != pair[1]}
    return tuple(Edge(*pair, direct) for pair, direct in sorted(edges.items()))


def _root_key(roles: Roles, number: int) -> Hashable:
    if culprit := roles.culprits.get(number):
        return culprit.evidence if len(roles.culprits) < MAX_NODES_A_LEVEL else culprit.cause
    return number == _UNSEEN, roles.doubts.get(number), roles.doing(number)


def _waiter_key(roles: Roles, number: int, link: _Link | None) -> Hashable:
    if link and link.wait:
        description = roles.world.groups[link.wait.group].description
        return link.direct, link.wait.op, description or len(roles.world.groups[link.wait.group].members or ())
    return "transfer" if link and roles.world.ranks[number].transfers else roles.doing(number)


def _root(roles: Roles, ranks: list[int]) -> Node:
    first = ranks[0]
    if first == _UNSEEN:
        return Node(0, Role.OTHER, (), "", "may not have called it", "another pod's exporter sees them")
    if culprit := roles.culprits.get(first):
        alike = all(roles.culprits[number].evidence == culprit.evidence for number in ranks)
        evidence = past(culprit.evidence, culprit.cause is not Cause.DEAD and roles.ended(ranks))
        evidence = agreeing(evidence, ranks) if alike else f"such as rank {first}, which {evidence}"
        frames = {own_line(roles.world.ranks[number].stack) for number in ranks}
        where = f"in {frame}" if len(frames) == 1 and (frame := frames.pop()) else ""
        return Node(0, Role.CULPRIT, tuple(ranks), culprit.cause.value, evidence, where)
    if first in roles.doubts:
        doing = roles.doing(first) if first in roles.world.ranks else "is out of sight"
        reason = "" if roles.doubts[first] in doing else roles.doubts[first]
        return Node(0, Role.SUSPECT, tuple(ranks), "suspect", agreeing(doing, ranks), reason)
    return Node(0, Role.OTHER, tuple(ranks), "", agreeing(roles.doing(first), ranks), "")


def _waiters(roles: Roles, level: int, ranks: list[int], via: Mapping[int, _Link]) -> Node:
    waits = [wait for number in ranks if (wait := via[number].wait if number in via else roles.wait_of.get(number))]
    if not waits:
        sends = ranks[0] in via and roles.world.ranks[ranks[0]].transfers
        doing = "waits in a send or receive" if sends else roles.doing(ranks[0])
        return Node(level, Role.WAITING, tuple(ranks), "", agreeing(past(doing, roles.ended(ranks)), ranks), "")
    first, groups = waits[0], {wait.group for wait in waits}
    operation = roles.operation(first) if len({wait.sequence for wait in waits}) == 1 else first.op
    where = roles.kind(first.group)
    if len(groups) > 1:
        where = f"{roles.world.groups[first.group].description} ({counted(len(groups), 'group')})".strip()
    verb = "timed out" if first.retired else past("waits", roles.ended(ranks))
    verb = agreeing(f"{verb} in {operation}", ranks)
    return Node(level, Role.WAITING, tuple(ranks), roles.waited(max(wait.seconds for wait in waits)), verb, where)
