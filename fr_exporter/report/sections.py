"""The sections below a job's verdict, in order. The page, the saved report and the terminal all draw this list."""

from collections.abc import Collection, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from fr_exporter.model.records import Records
from fr_exporter.report.grammar import past
from fr_exporter.report.lag_map import lag_map
from fr_exporter.report.mismatch_table import comparisons
from fr_exporter.report.roles import Roles
from fr_exporter.report.speed import leads
from fr_exporter.report.stacks import stacks
from fr_exporter.report.summary_cards import summary_cards
from fr_exporter.report.tables import tables
from fr_exporter.report.timeline import timelines
from fr_exporter.report.wait_graph import wait_graph


class SectionKind(Enum):
    WAITS = auto()
    MISMATCHES = auto()
    TIMELINES = auto()
    STACKS = auto()
    LAG = auto()
    SPEED = auto()
    CARDS = auto()
    TABLES = auto()


class ReportSection(NamedTuple):
    kind: SectionKind
    title: str  # empty where each item has its own
    content: Any  # its type follows from the kind


def sections(
    roles: Roles,
    kinds: Collection[SectionKind] = tuple(SectionKind),
    *,
    records: Records | None = None,
    now: float = 0.0,
    whole_tables: bool = False,
) -> Iterator[ReportSection]:
    """Those that have something to show. Only `kinds` are worked out, since a large job's tables take a while."""
    speed = (
        [ReportSection(SectionKind.SPEED, "Speed", roles.job.speed)]
        if SectionKind.SPEED in kinds and roles.job.speed
        else []
    )
    if leads(roles.job):
        yield from speed
    if SectionKind.WAITS in kinds and (graph := wait_graph(roles)).nodes:
        yield ReportSection(SectionKind.WAITS, past("Who waits on whom", roles.over), graph)
    if SectionKind.MISMATCHES in kinds and (mismatches := comparisons(roles)):
        yield ReportSection(SectionKind.MISMATCHES, "Different arguments", mismatches)
    if SectionKind.TIMELINES in kinds and (calls := timelines(roles)):
        yield ReportSection(
            SectionKind.TIMELINES, "Last collectives" if calls[0].parting is None else "Where they part", calls
        )
    if SectionKind.STACKS in kinds and (grouped := stacks(roles)).shown:
        yield ReportSection(SectionKind.STACKS, "Stacks", grouped)
    if SectionKind.LAG in kinds and (lags := lag_map(roles)):
        yield ReportSection(SectionKind.LAG, "Lag by rank and group", lags)
    if not leads(roles.job):
        yield from speed
    if SectionKind.CARDS in kinds and (cards := summary_cards(records, now)):
        yield ReportSection(SectionKind.CARDS, "", cards)
    if SectionKind.TABLES in kinds and (rows := tables(roles, whole=whole_tables)):
        yield ReportSection(SectionKind.TABLES, "", rows)
