"""Builds the graph of who waits on whom. Ranks that wait alike, equally far from the cause, are one node."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fr_exporter.model.verdict import Cause, Wait
from fr_exporter.report.cast import Cast, Role, agreeing, counted
from fr_exporter.report.frames import own_line
from fr_exporter.report.tense import past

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
class Chain:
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


def chain(cast: Cast) -> Chain:
    links = list(_links(cast))
    waiting = set(cast.verdict.waiting)
    roots = {*cast.culprits, *cast.doubts} | {n for link in links if link.direct for n in link.targets} - waiting
    level, via = _spread(roots, links)
    level |= dict.fromkeys(waiting - level.keys(), 1 if roots else 0)

    classes: dict[int, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number in sorted(level):
        key = _root_key(cast, number) if number in roots else _waiter_key(cast, number, via.get(number))
        classes[min(level[number], MAX_LEVELS - 1)][key].append(number)
    nodes: list[Node] = []
    node_of: dict[int, int] = {}
    for depth in sorted(classes):
        ordered = sorted(classes[depth].values(), key=lambda ranks: (cast.role(ranks[0]), -len(ranks)))
        shown = ordered if len(ordered) <= MAX_NODES_A_LEVEL else ordered[: MAX_NODES_A_LEVEL - 1]
        for ranks in shown:
            node_of |= dict.fromkeys(ranks, len(nodes))
            nodes.append(_root(cast, ranks) if ranks[0] in roots else _waiters(cast, depth, ranks, via))
        if rest := sorted(number for ranks in ordered[len(shown) :] for number in ranks):
            node_of |= dict.fromkeys(rest, len(nodes))
            # The mildest role among them: a box must not accuse a rank for the company that it keeps.
            role, seen = max(map(cast.role, rest)), tuple(number for number in rest if number != _UNSEEN)
            nodes.append(Node(depth, role, seen, "others", f"in {len(ordered) - len(shown)} other places", ""))
    return Chain(tuple(nodes), _edges(cast, links, level, via, node_of))


def _links(cast: Cast) -> Iterator[_Link]:
    blamed: dict[str, list[int]] = {}
    for wait in cast.waits:
        members = cast.world.groups[wait.group].members or ()
        targets = [*wait.awaited, *wait.uncertain]
        if wait.sequence:  # a member can have called it and still hold it up: frozen, dead, or with other arguments
            if wait.group not in blamed:
                blamed[wait.group] = [number for number in members if cast.role(number) < Role.WAITING]
            targets += [n for n in blamed[wait.group] if _holds_up(cast, n, wait, alone=not wait.awaited)]
        elif not targets:
            ends = (end for t in cast.world.ranks[wait.waiters[0]].transfers for end in (t.source, t.destination))
            targets = [end for end in ends if end not in cast.world.ranks and end in cast.doubts]
        if not targets and wait.unseen:
            targets = [cast.world.size if cast.world.size in cast.doubts else _UNSEEN]  # dumps may lack the last rank
        yield _Link(wait.waiters, targets or wait.waiters, bool(targets), wait)
    dead = [number for number, culprit in cast.culprits.items() if culprit.cause is Cause.DEAD]
    for number in cast.verdict.waiting:
        if transfers := cast.world.ranks[number].transfers:
            yield _Link([number], [end for t in transfers for end in (t.source, t.destination)], False, None)
        elif dead and number not in cast.wait_of and cast.ended([number]):
            yield _Link([number], dead, True, None)


def _holds_up(cast: Cast, number: int, wait: Wait, alone: bool) -> bool:
    rank = cast.world.ranks.get(number)
    position = rank.positions.get(wait.group) if rank else None
    finished = position is not None and (position.completed or 0) >= (wait.sequence or 0)
    if culprit := cast.culprits.get(number):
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
    cast: Cast, links: list[_Link], level: Mapping[int, int], via: Mapping[int, _Link], node_of: Mapping[int, int]
) -> tuple[Edge, ...]:
    edges: dict[tuple[int, int], bool] = {}
    for link in links:
        own = [number for number in link.waiters if via.get(number) is link]
        nearer = {node_of[n] for n in link.targets if n in level and level[n] < level[own[0]]} if own else set()
        pairs = {(waiter, target) for waiter in {node_of[number] for number in own} for target in nearer}
        if link.wait and link.wait.awaited:  # the arrows that close a cycle
            on_cycle = {node_of[number] for number in link.waiters if cast.may_be_on_a_cycle(number)}
            pairs |= {(waiter, node_of[target]) for waiter in on_cycle for target in link.wait.awaited}
        edges |= {pair: link.direct or edges.get(pair, False) for pair in pairs if pair[0] != pair[1]}
    return tuple(Edge(*pair, direct) for pair, direct in sorted(edges.items()))


def _root_key(cast: Cast, number: int) -> Hashable:
    if culprit := cast.culprits.get(number):
        return culprit.evidence if len(cast.culprits) < MAX_NODES_A_LEVEL else culprit.cause
    return number == _UNSEEN, cast.doubts.get(number), cast.doing(number)


def _waiter_key(cast: Cast, number: int, link: _Link | None) -> Hashable:
    if link and link.wait:
        description = cast.world.groups[link.wait.group].description
        return link.direct, link.wait.op, description or len(cast.world.groups[link.wait.group].members or ())
    return "transfer" if link and cast.world.ranks[number].transfers else cast.doing(number)


def _root(cast: Cast, ranks: list[int]) -> Node:
    first = ranks[0]
    if first == _UNSEEN:
        return Node(0, Role.OTHER, (), "", "may not have called it", "another pod's exporter sees them")
    if culprit := cast.culprits.get(first):
        alike = all(cast.culprits[number].evidence == culprit.evidence for number in ranks)
        evidence = past(culprit.evidence, culprit.cause is not Cause.DEAD and cast.ended(ranks))
        evidence = agreeing(evidence, ranks) if alike else f"such as rank {first}, which {evidence}"
        frames = {own_line(cast.world.ranks[number].stack) for number in ranks}
        where = f"in {frame}" if len(frames) == 1 and (frame := frames.pop()) else ""
        return Node(0, Role.CULPRIT, tuple(ranks), culprit.cause.value, evidence, where)
    if first in cast.doubts:
        doing = cast.doing(first) if first in cast.world.ranks else "is out of sight"
        reason = "" if cast.doubts[first] in doing else cast.doubts[first]
        return Node(0, Role.SUSPECT, tuple(ranks), "suspect", agreeing(doing, ranks), reason)
    return Node(0, Role.OTHER, tuple(ranks), "", agreeing(cast.doing(first), ranks), "")


def _waiters(cast: Cast, level: int, ranks: list[int], via: Mapping[int, _Link]) -> Node:
    waits = [wait for number in ranks if (wait := via[number].wait if number in via else cast.wait_of.get(number))]
    if not waits:
        sends = ranks[0] in via and cast.world.ranks[ranks[0]].transfers
        doing = "waits in a send or receive" if sends else cast.doing(ranks[0])
        return Node(level, Role.WAITING, tuple(ranks), "", agreeing(past(doing, cast.ended(ranks)), ranks), "")
    first, groups = waits[0], {wait.group for wait in waits}
    operation = cast.operation(first) if len({wait.sequence for wait in waits}) == 1 else first.op
    where = cast.kind(first.group)
    if len(groups) > 1:
        where = f"{cast.world.groups[first.group].description} ({counted(len(groups), 'group')})".strip()
    verb = "timed out" if first.retired else past("waits", cast.ended(ranks))
    verb = agreeing(f"{verb} in {operation}", ranks)
    return Node(level, Role.WAITING, tuple(ranks), cast.waited(max(wait.seconds for wait in waits)), verb, where)
