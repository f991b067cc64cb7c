"""Builds the map of how far each rank is behind in each kind of group.

In a large world a column is a range of ranks, and shows its worst.
"""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from fr_exporter.report.roles import Role, Roles

MAX_ROWS = 16
UNKNOWN = 0.5
_COLUMNS = 32
_SINGLED_OUT = 4


class Cell(NamedTuple):
    """A cell of the map. Cells are ordered by how much they matter."""

    lag: float  # UNKNOWN for a member that may or may not be behind
    waiting: bool
    role: Role  # of the rank that it shows


@dataclass(frozen=True)
class LagMap:
    columns: tuple[tuple[Role, tuple[int, ...]], ...]
    rows: tuple[tuple[str, tuple[Cell | None, ...]], ...]  # None where no rank of the column has a position
    left_out: int  # rows

    @property
    def unknown(self) -> bool:
        return any(cell and cell.lag == UNKNOWN for _, cells in self.rows for cell in cells)


def lag_map(roles: Roles) -> LagMap | None:
    """The map, or None if no rank is known to be behind or to wait."""
    ranks, groups = roles.world.ranks, roles.world.groups
    furthest = roles.certainty.furthest
    used = [label for label, sequence in furthest.items() if sequence]
    if not used:
        return None
    kinds = {label: roles.kind(label) for label in used}
    if len(set(kinds.values())) > MAX_ROWS:
        kinds = {g: groups[g].description or f"groups of {len(groups[g].members or ())}" for g in used}

    numbers = list(ranks)
    cuts = _cuts(roles, numbers)
    waits = {(wait.group, number) for wait in roles.waits for number in wait.waiters}
    unplaced: dict[int, list[str]] = defaultdict(list)
    for wait in roles.waits:
        for number in wait.awaited if wait.sequence else ():
            if wait.group not in ranks[number].positions:
                unplaced[number].append(wait.group)
    rows: dict[str, list[Cell | None]] = {kind: [None] * (len(cuts) - 1) for kind in sorted(set(kinds.values()))}
    for index, (number, rank) in enumerate(ranks.items()):
        column, role = bisect_right(cuts, index) - 1, roles.role(number)
        lags: list[tuple[str, float]] = [(g, furthest[g] - roles.certainty.called(rank, g)) for g in rank.positions]
        if not roles.certainty.current(rank):
            lags = [(label, min(lag, UNKNOWN)) for label, lag in lags]
        for label, lag in (*lags, *((label, UNKNOWN) for label in unplaced.get(number, ()))):
            if label in kinds:
                row, cell = rows[kinds[label]], (lag, (label, number) in waits)
                if (known := row[column]) is None or cell > known[:2]:
                    row[column] = Cell(*cell, role)
    if not any(cell and (cell.lag > UNKNOWN or cell.waiting) for row in rows.values() for cell in row):
        return None
    ordered = sorted(rows.items(), key=lambda row: not any(cell and (cell.lag or cell.waiting) for cell in row[1]))
    columns = [tuple(numbers[start:end]) for start, end in pairwise(cuts)]
    return LagMap(
        tuple((max(map(roles.role, column)), column) for column in columns),
        tuple((kind, tuple(cells)) for kind, cells in ordered[:MAX_ROWS]),
        max(len(ordered) - MAX_ROWS, 0),
    )


def _cuts(roles: Roles, numbers: list[int]) -> list[int]:
    """Where columns begin and end. Their width is a power of two, as hosts and meshes tend to be."""
    width = 1
    while len(numbers) > width * (_COLUMNS if width == 1 else _COLUMNS // 2):
        width *= 2
    blamed = (n for n in (roles.focus, *roles.culprits, *roles.doubts) if n is not None and n in roles.world.ranks)
    alone = [bisect_right(numbers, number) for number, _ in zip(blamed, range(_SINGLED_OUT), strict=False)]
    return sorted({*range(0, len(numbers), width), len(numbers), *alone, *(index - 1 for index in alone)})
