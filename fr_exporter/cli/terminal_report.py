"""A report as lines for a terminal. Each span is text and a style's name, so text is never read as markup."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fr_exporter.cli.terminal import Line, Span
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.verdict import State
from fr_exporter.report.grammar import counted
from fr_exporter.report.headline import advice, by_urgency, circumstances
from fr_exporter.report.mismatch_table import Comparison
from fr_exporter.report.rank_ranges import named
from fr_exporter.report.roles import Role, Roles
from fr_exporter.report.sections import SectionKind, sections
from fr_exporter.report.stacks import Stacks
from fr_exporter.report.summary import summary
from fr_exporter.report.timeline_rows import LaneCell, Timeline
from fr_exporter.report.wait_graph import WaitGraph

MAX_DETAILED_JOBS = 8
_MAX_REFUSED = 20
_STEPS_BEFORE, _FRAMES = 2, 8
_STATES = {
    State.DESYNC: "bold red",
    State.STALLED: "bold yellow",
    State.STANDSTILL: "bold yellow",
    State.HEALTHY: "bold green",
    State.NO_DATA: "bold",
}
_ROLES = {Role.CULPRIT: "bold red", Role.SUSPECT: "bold yellow", Role.WAITING: "blue", Role.OTHER: ""}


def report_lines(snapshot: Snapshot, paths: Sequence[str] = ()) -> Iterator[Line]:
    for index, job in enumerate(by_urgency(snapshot.jobs)):
        state = job.verdict.state
        name = job.name if job.name == job.label else f"{job.name} {job.label}"
        yield [(name, "bold"), (": ", ""), (state.value, _STATES[state]), (f": {summary(job)}", "")]
        yield from ([(f"  {note}", "")] for note in job.world.notes)
        if state in (State.NO_DATA, State.STANDSTILL):
            yield [(f"  {advice(job)}", "dim")]
        if state in (State.DESYNC, State.STALLED) and index < MAX_DETAILED_JOBS:
            yield from _details(job)
            yield []
    if not snapshot.jobs:
        shown = ", ".join(paths[:3]) + (", ..." if len(paths) > 3 else "")
        yield [("no_data", "bold"), (f": no dump in {shown}, and no failure in a log", "")]
        yield [(f"  {snapshot.note}", "dim")]
    if snapshot.unreadable:
        yield [(f"Could not read {counted(len(snapshot.unreadable), 'file')}", "bold")]
        for file in snapshot.unreadable[:_MAX_REFUSED]:
            yield [(f"  {file.path}: ", ""), (file.reason, "yellow"), (f": {file.detail}", "")]
        if len(snapshot.unreadable) > _MAX_REFUSED:
            yield [("  --json lists the rest", "dim")]


def _details(job: WorldStatus) -> Iterator[Line]:
    roles = Roles(job)
    yield [(f"  {', '.join(circumstances(job))}. {advice(job)}".rstrip(), "dim")]
    for kind, title, content in sections(roles, _DRAW):
        yield from _DRAW[kind](title, content)


def _mismatches(title: str, comparisons: Sequence[Comparison]) -> Iterator[Line]:
    for comparison in comparisons:
        yield from _section(f"{title} at {comparison.title}", _side_by_side(comparison))


def _timelines(_: str, timelines: Sequence[Timeline]) -> Iterator[Line]:
    for timeline in timelines:
        what = "collectives in" if any(timeline.headings) else "calls:"
        yield from _section(f"Last {what} {timeline.title}", _lanes(timeline))


# The other kinds of section are charts and long tables, which only the page draws.
_DRAW: dict[SectionKind, Callable[[str, Any], Iterator[Line]]] = {
    SectionKind.WAITS: lambda title, graph: _section(title, _tree(graph)),
    SectionKind.MISMATCHES: _mismatches,
    SectionKind.TIMELINES: _timelines,
    SectionKind.STACKS: lambda title, stacks: _section(title, _stacks(stacks)),
}


def _section(title: str, lines: Iterator[Line]) -> Iterator[Line]:
    if body := [[("    ", ""), *line] for line in lines]:
        yield from ([], [(f"  {title}", "bold")], *body)


def _tree(graph: WaitGraph) -> Iterator[Line]:
    """Draws the waits as a tree. Each node comes once, below the last node that it waits on."""
    nodes = graph.nodes
    awaited = [[edge for edge in graph.edges if edge.waiter == index] for index in range(len(nodes))]
    parents = [
        max((e.awaited for e in own if nodes[e.awaited].level < node.level), default=None)
        for node, own in zip(nodes, awaited, strict=True)
    ]

    def branch(index: int, stem: str, indent: str) -> Iterator[Line]:
        node, edges = nodes[index], awaited[index]
        text = f" {node.doing}"
        if node.detail:
            text += f" in {node.detail}" if node.role is Role.WAITING else f"; {node.detail}"
        notes = [node.badge] if node.badge else []
        if [edge.awaited for edge in edges] not in ([], [parents[index]]) or not all(e.direct for e in edges):
            others = sorted(rank for edge in edges for rank in nodes[edge.awaited].ranks)
            notes.append(f"{'on' if all(edge.direct for edge in edges) else 'behind'} {_who(others)}")
        yield [
            (stem, "dim"),
            (_who(node.ranks), _ROLES[node.role]),
            (text, ""),
            (f"  [{', '.join(notes)}]" if notes else "", "dim"),
        ]
        children = [child for child, parent in enumerate(parents) if parent == index]
        for child in children:
            last = child == children[-1]
            yield from branch(child, indent + ("└─ " if last else "├─ "), indent + ("   " if last else "│  "))

    for index, parent in enumerate(parents):
        if parent is None:
            yield from branch(index, "", "")


def _who(ranks: Sequence[int]) -> str:
    return named(ranks) if ranks else "ranks out of sight"


def _side_by_side(comparison: Comparison) -> Iterator[Line]:
    rows = [[("", ""), *((named(ranks), _ROLES[role]) for role, ranks in comparison.sides)]]
    for name, values in comparison.fields:
        rows.append([(name, "dim"), *((f"> {v.text} <", "bold yellow") if v.differs else (v.text, "") for v in values)])
    return _aligned(rows)


def _lanes(timeline: Timeline) -> Iterator[Line]:
    parting = len(timeline.headings) - 1 if timeline.parting is None else timeline.parting
    shown = slice(max(parting - _STEPS_BEFORE, 0), parting + 1)
    rows = [[("", ""), *((heading, "dim") for heading in timeline.headings[shown])]] if any(timeline.headings) else []
    for lane in timeline.lanes:
        steps = (_step(step, _ROLES[lane.role]) for step in lane.steps[shown])
        rows.append([(named(lane.ranks, 24), _ROLES[lane.role]), *steps])
    yield from _aligned(rows)
    if timeline.left_out:
        yield [(f"and {counted(timeline.left_out, 'more member')}", "dim")]


def _step(step: LaneCell, style: str) -> Span:
    if step.state == "missing":
        return f"{step.place} (not called)" if step.place else "not called", style
    what = f"{step.call.op if step.call else ''} {step.place}".strip()
    if step.state == "finished" or (step.state == "unknown" and not what):
        return what or step.state, "dim"
    return f"{what} ({step.state})" if what else step.state, style


def _stacks(stacks: Stacks) -> Iterator[Line]:
    for index, stack in enumerate(stacks.shown):
        yield [(named(stack.ranks), _ROLES[stack.role]), (f" {stack.what} ", "dim"), (stack.line, "")]
        if index == 0 and stack.role < Role.WAITING and stack.own:
            for frame in stack.frames[stack.frames.index(stack.own) :][:_FRAMES]:
                yield [(f"  {frame.function} ", ""), (f"{frame.file}:{frame.line}", "dim")]


def _aligned(rows: Sequence[Line]) -> Iterator[Line]:
    widths = [max(len(text) for text, _ in column) for column in zip(*rows, strict=True)]
    for row in rows:
        yield [(text.ljust(width + 3), style) for (text, style), width in zip(row, widths, strict=True)]
