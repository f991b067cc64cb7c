"""Groups ranks that have the same stack."""

from collections import defaultdict
from dataclasses import dataclass

from fr_exporter.model.frames import own_frame
from fr_exporter.model.rank import Rank
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Activity
from fr_exporter.report.frames import own_line
from fr_exporter.report.roles import Role, Roles

MAX_STACKS = 8


@dataclass(frozen=True)
class StackGroup:
    role: Role
    ranks: tuple[int, ...]
    what: str  # what the frames are of
    frames: tuple[Frame, ...]  # innermost first
    own: Frame | None

    @property
    def line(self) -> str:
        return own_line(self.frames)


@dataclass(frozen=True)
class Stacks:
    shown: tuple[StackGroup, ...]
    left_out: int  # ranks


def stacks(roles: Roles) -> Stacks:
    alike: dict[tuple[Role, str, tuple[Frame, ...]], list[int]] = defaultdict(list)
    for number, rank in roles.world.ranks.items():
        if rank.stack:
            alike[roles.role(number), "now in" if _is_fresh(roles, rank) else "last in", rank.stack].append(number)
        elif rank.last_call:
            what = "unfinished call from" if rank.unfinished else "last call from"
            alike[roles.role(number), what, rank.last_call].append(number)
    ordered = sorted(alike.items(), key=lambda item: (roles.focus not in item[1], item[0][0], -len(item[1])))
    return Stacks(
        tuple(
            StackGroup(role, tuple(ranks), what, frames, own_frame(frames))
            for (role, what, frames), ranks in ordered[:MAX_STACKS]
        ),
        sum(len(ranks) for _, ranks in ordered[MAX_STACKS:]),
    )


def _is_fresh(roles: Roles, rank: Rank) -> bool:
    outside = rank.probe.outside if rank.probe else None
    if roles.verdict.activity.get(rank.rank) is Activity.SILENT:
        return bool(outside and outside.frames and not outside.of_worker)
    return rank.sight.watched and not rank.end
