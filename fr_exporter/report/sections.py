"""The sections below a job's verdict, in order. The page, the saved report and the terminal all draw this list."""

from collections.abc import Collection, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from fr_exporter.model.records import Records
from fr_exporter.report.cast import Cast
from fr_exporter.report.chain import chain
from fr_exporter.report.glances import glances
from fr_exporter.report.lag_map import lag_map
from fr_exporter.report.sides import comparisons
from fr_exporter.report.stacks import stacks
from fr_exporter.report.tables import tables
from fr_exporter.report.tense import past
from fr_exporter.report.timeline import timelines


class Kind(Enum):
    WAITS = auto()
    MISMATCHES = auto()
    TIMELINES = auto()
    STACKS = auto()
    LAG = auto()
    SPEED = auto()
    CARDS = auto()
    TABLES = auto()


class Section(NamedTuple):
    kind: Kind
    title: str  # empty where each item has its own
    content: Any  # its type follows from the kind


def sections(
    cast: Cast,
    kinds: Collection[Kind] = tuple(Kind),
    *,
    records: Records | None = None,
    now: float = 0.0,
    whole_tables: bool = False,
) -> Iterator[Section]:
    """Those that have something to show. Only `kinds` are worked out, since a large job's tables take a while."""
    if Kind.WAITS in kinds and (graph := chain(cast)).nodes:
        yield Section(Kind.WAITS, past("Who waits on whom", cast.over), graph)
    if Kind.MISMATCHES in kinds and (mismatches := comparisons(cast)):
        yield Section(Kind.MISMATCHES, "Different arguments", mismatches)
    if Kind.TIMELINES in kinds and (calls := timelines(cast)):
        yield Section(Kind.TIMELINES, "Last collectives" if calls[0].parting is None else "Where they part", calls)
    if Kind.STACKS in kinds and (grouped := stacks(cast)).shown:
        yield Section(Kind.STACKS, "Stacks", grouped)
    if Kind.LAG in kinds and (lags := lag_map(cast)):
        yield Section(Kind.LAG, "Lag by rank and group", lags)
    if Kind.SPEED in kinds and cast.job.speed:
        yield Section(Kind.SPEED, "Speed", cast.job.speed)
    if Kind.CARDS in kinds and (cards := glances(records, now)):
        yield Section(Kind.CARDS, "", cards)
    if Kind.TABLES in kinds and (rows := tables(cast, whole=whole_tables)):
        yield Section(Kind.TABLES, "", rows)
