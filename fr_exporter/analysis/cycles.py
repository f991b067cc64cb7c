"""Finds cycles in the graph of who waits on whom. Each wait is a node too, so that edges stay linear in number."""

from collections import defaultdict
from collections.abc import Collection

from fr_exporter.model.verdict import Wait

Edges = dict[int, list[int]]  # ranks by their numbers, and waits by negative ones


def ranks_on_cycles(waits: Collection[Wait]) -> list[set[int]]:
    """Sets of ranks that wait on each other, whatever else they wait on."""
    edges = _edges(waits)
    return [{node for node in cycle if node >= 0} for cycle in _components(set(edges), edges, _reversed(edges))]


def closed_cycles(waits: Collection[Wait], explained: Collection[int]) -> list[set[int]]:
    """Sets of ranks that wait on each other and on nothing else."""
    edges = _edges(waits)
    backwards = _reversed(edges)
    open_ends = {-index for index, w in enumerate(waits, 1) if w.uncertain or (w.unseen and not w.awaited)}
    open_ends |= {*explained, *(backwards.keys() - edges.keys())}
    cycles = _components(edges.keys() - _reach(open_ends, backwards, None), edges, backwards)
    # A cycle that also waits on another one is its victim.
    on_cycles = set().union(*cycles)
    roots = [cycle for cycle in cycles if (_reach(cycle, edges, None) - cycle).isdisjoint(on_cycles)]
    return [{node for node in cycle if node >= 0} for cycle in roots]


def _edges(waits: Collection[Wait]) -> Edges:
    edges: Edges = defaultdict(list)
    for index, wait in enumerate(waits, 1):
        edges[-index] = list(wait.awaited)
        for number in wait.waiters:
            edges[number].append(-index)
    return edges


def _reversed(edges: Edges) -> Edges:
    backwards: Edges = defaultdict(list)
    for node, targets in edges.items():
        for target in targets:
            backwards[target].append(node)
    return backwards


def _components(nodes: set[int], edges: Edges, backwards: Edges) -> list[set[int]]:
    """The strongly connected ones of more than one node, by Kosaraju's algorithm."""
    components, remaining = [], set(nodes)
    for node in reversed(_finishing_order(nodes, edges)):
        if node in remaining:
            component = _reach({node}, backwards, remaining)
            remaining -= component
            if len(component) > 1:
                components.append(component)
    return components


def _reach(starts: set[int], edges: Edges, within: set[int] | None) -> set[int]:
    reached, stack = set(starts), list(starts)
    while stack:
        for target in edges.get(stack.pop(), ()):
            if target not in reached and (within is None or target in within):
                reached.add(target)
                stack.append(target)
    return reached


def _finishing_order(nodes: set[int], edges: Edges) -> list[int]:
    order: list[int] = []
    visited: set[int] = set()
    stack = [(node, False) for node in sorted(nodes)]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in visited:
            visited.add(node)
            stack.append((node, True))
            stack += [(target, False) for target in edges[node] if target in nodes]
    return order
