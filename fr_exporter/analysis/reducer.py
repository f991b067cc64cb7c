"""The one function that decides: from what is remembered of a world and a new observation of it, to its verdict."""

import math
from dataclasses import dataclass, field, replace
from types import MappingProxyType

from fr_exporter.analysis.attempts import began_again
from fr_exporter.analysis.duration import hang_of, nobody_is_blocked
from fr_exporter.analysis.history import Assessment, WorldHistory, follow
from fr_exporter.analysis.implied_waits import completed
from fr_exporter.analysis.paging import KnownPauses, Paging, assess
from fr_exporter.analysis.policy import Policy
from fr_exporter.analysis.standstill import Together, seen_together
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.observation import Observation


@dataclass(frozen=True, slots=True)
class WorldState:
    observation: Observation | None = None  # the last
    history: WorldHistory = field(default_factory=WorldHistory)
    paging: Paging = field(default_factory=Paging)
    together: Together = field(default_factory=dict)
    unblocked_at: float = -math.inf


def step(
    state: WorldState, observation: Observation, policy: Policy, now: float, pauses: KnownPauses = MappingProxyType({})
) -> tuple[WorldState, Assessment]:
    if state.observation and began_again(state.observation, observation):
        state = WorldState()
    world = completed(observation.world, policy)
    together = seen_together(state.together, world) if world.watched else {}
    history, shown = state.history, Assessment(world, judge(world, policy, together))
    if world.watched or (history.hang and not world.ranks):  # a dump is its own history
        history, shown = follow(history, shown, policy, now)
    world, verdict = shown
    unblocked_at = now if world.watched and nobody_is_blocked(verdict) else state.unblocked_at
    hang = hang_of(world, verdict, policy, now, timed_out=history.timed_out_at is not None, unblocked_at=unblocked_at)
    paging = state.paging if world.watched else Paging()
    paging, verdict = assess(paging, world, replace(verdict, hang=hang) if hang else verdict, policy, pauses)
    return WorldState(observation, history, paging, together, unblocked_at), Assessment(world, verdict)
