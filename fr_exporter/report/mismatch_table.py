"""Lays out a mismatch as a table, with a column for each set of arguments that ranks passed."""

from dataclasses import dataclass
from typing import NamedTuple

from fr_exporter.model.verdict import Mismatch
from fr_exporter.report.frames import own_line
from fr_exporter.report.roles import Role, Roles
from fr_exporter.report.timeline_rows import call_of

MAX_MISMATCHES = 3
MAX_SIDES = 4


class Value(NamedTuple):
    text: str
    differs: bool = False


@dataclass(frozen=True)
class Comparison:
    title: str
    majority: bool
    sides: tuple[tuple[Role, tuple[int, ...]], ...]  # the largest first
    fields: tuple[tuple[str, tuple[Value, ...]], ...]  # a name, and a value for each side
    left_out: int  # sides


def comparisons(roles: Roles) -> list[Comparison]:
    return [_compare(roles, mismatch) for mismatch in roles.verdict.mismatches[:MAX_MISMATCHES]]


def _compare(roles: Roles, mismatch: Mismatch) -> Comparison:
    label, sequence, sides = mismatch.group, mismatch.sequence, mismatch.sides[:MAX_SIDES]
    fields = []
    for name, texts in zip(("op", "elements", "dtypes"), zip(*(s for s, _ in sides), strict=True), strict=True):
        # A field is empty where the op lets it differ, which is no difference.
        differs = len(set(filter(None, texts))) > 1
        marks = [bool(text) and differs and (text != texts[0] or not mismatch.majority) for text in texts]
        fields.append((name, tuple(map(Value, texts, marks))))
    ranks = [roles.world.ranks[numbers[0]] for _, numbers in sides]
    calls = [call_of(rank, label, sequence) for rank in ranks]
    inside = [rank if (at := rank.pending.get(label)) and at.sequence == sequence else None for rank in ranks]
    fields += [
        ("input shapes", tuple(Value(call.inputs if call else "") for call in calls)),
        ("output shapes", tuple(Value(call.outputs if call else "") for call in calls)),
        ("called from", tuple(Value(own_line(rank.call_site(label, sequence))) for rank in ranks)),
        ("now in", tuple(Value(own_line(rank.stack) if rank else "") for rank in inside)),
    ]
    return Comparison(
        f"collective #{sequence} in {roles.group_name(label)}",
        mismatch.majority,
        tuple((max(map(roles.role, numbers)), numbers) for _, numbers in sides),
        tuple(field for field in fields if any(value.text for value in field[1])),
        len(mismatch.sides) - len(sides),
    )
