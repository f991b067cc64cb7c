"""Follows one world's speed from one report of its steps to the next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from fr_exporter.analysis.speed.costs import CostAnalysis, Costs
from fr_exporter.analysis.speed.policy import SpeedPolicy
from fr_exporter.analysis.speed.ranks import delays_of, split_of
from fr_exporter.analysis.speed.usual import Pace, Usual, learned
from fr_exporter.analysis.speed.window import Window, extended, trimmed
from fr_exporter.model.speed import Cost, SlowCause, Speed, Unexplained
from fr_exporter.model.steps import Column, StepReport, merge_reports

_MOST_HISTORY = 240


@dataclass(frozen=True, slots=True, eq=False)
class SpeedState:
    source: str = ""
    last: int = 0  # the last step that has been taken in
    window: Window = field(default_factory=Window)
    usual: Usual = field(default_factory=Usual)
    speed: Speed | None = None
    assessed_at: float = -math.inf
    assessed_from: int = 0  # the first step of the pace that was last assessed
    assessed_up_to: int = 0
    charged_up_to: int = 0  # the last step whose delays have been counted
    delays: Mapping[int, float] = field(default_factory=dict)
    unpriced_seconds: float = 0.0  # of regular steps whose costs are not known yet
    more_work_seconds: float = 0.0  # for which more work on every rank has been the reason for a slowdown


def update(state: SpeedState, reports: Sequence[StepReport], size: int, policy: SpeedPolicy, now: float) -> SpeedState:
    """`reports` are of different ranks of a world of `size`. They may repeat steps that have been taken in."""
    if all(report.source == state.source and report.last <= state.last for report in reports):
        return _expired(state, policy, now)
    report = merge_reports(reports, state.source, state.last)
    if report is None or (report.source == state.source and report.last <= state.last):
        return state
    if report.source != state.source:
        state = SpeedState(report.source)
    state = replace(state, last=report.last, window=extended(state.window, report, policy))
    if 0 <= now - state.assessed_at < report.ranks / policy.ranks_a_second:
        return state
    regular = state.window.regular(policy)
    if regular.sum() >= policy.fewest_steps:
        state = _assessed(_with_delays(state, regular, policy), report, regular, size, policy, now)
    return replace(state, window=trimmed(state.window, policy))


def _expired(state: SpeedState, policy: SpeedPolicy, now: float) -> SpeedState:
    speed = state.speed
    if speed is None or now - speed.measured_at < policy.stale_seconds + policy.fewest_steps * speed.step_seconds:
        return state
    speed = replace(speed, costs=(), hidden_costs=(), slowed_since=None, lastingly_slow=False, unexplained=None)
    return replace(state, speed=speed)


def _with_delays(state: SpeedState, regular: NDArray[np.bool_], policy: SpeedPolicy) -> SpeedState:
    """A traced step stands for the steps since the traced one before it."""
    models = [model for model in state.window.comparable(regular) if model.table.step > state.charged_up_to]
    if not models:
        return state
    delays = dict.fromkeys(models[-1].table.ranks.tolist(), 0.0) | dict(state.delays)
    up_to = max(state.charged_up_to, int(state.window.numbers[0]) - 1)
    for model in models:
        for rank, seconds in delays_of(model, policy).items():
            delays[rank] += seconds * max(model.table.step - up_to, 1)
        up_to = model.table.step
    return replace(state, delays=delays, charged_up_to=up_to)


def _assessed(
    state: SpeedState, report: StepReport, regular: NDArray[np.bool_], size: int, policy: SpeedPolicy, now: float
) -> SpeedState:
    window, usual = state.window, state.usual.before_change(state.window.first_step)
    seconds, new = window.log[:, Column.SECONDS], window.numbers > state.assessed_up_to
    level = float(seconds[regular].mean())
    pace = Pace(
        level, float(seconds[regular].std()), int(regular.sum()), window.first_step, window.steady_seconds, state.last
    )
    elapsed = float(seconds[new & regular].sum())
    before = state.speed or Speed(level, None, report.totals, False)
    slowed = usual.is_exceeded(pace, policy.slowdown if before.slowed_since is None else policy.recovery, policy)
    slowdown = level - (usual.step_seconds or level) if slowed else 0.0

    models = window.comparable(regular)
    costs = Costs(before.costs, before.hidden_costs, before.joint_share)  # they stand until new ones are known
    has_changed = window.first_step != state.assessed_from
    if has_changed and not slowed and level < before.step_seconds / policy.recovery:  # what was wrong is over
        costs = Costs()
    split, profile, unpriced = before.split, None, state.unpriced_seconds + elapsed
    lost, largest = before.lost_seconds, before.largest_costs
    unexplained, more_work = Unexplained.MEASURING if slowed and not costs.shown else None, 0.0
    enough = len(models) >= (policy.fewest_traces if usual.profile else policy.fewest_first_traces)
    # A rank that has only just become slow would pass for uneven work.
    if enough and not (split and window.may_be_changing(regular, policy)):
        whole = len(models[-1].table.ranks) == size
        log = window.log[regular]
        analysis = CostAnalysis(models, log, usual.profile, policy, on_device=report.on_device, whole=whole)
        costs = _with_known_lines(analysis.costs(slowdown), costs.shown)
        split = split_of(models[-1].table, analysis.parts, analysis.waiting, policy, on_device=report.on_device)
        lost = _with_losses(lost, costs, min(unpriced, window.steady_seconds))
        largest, unpriced = _with_largest(largest, (*costs.shown, *costs.hidden)), 0.0
        has_more_work = slowed and analysis.common_growth >= slowdown / 2
        more_work = state.more_work_seconds + elapsed if has_more_work and not models[-1].table.opaque else 0.0
        unexplained = None
        # Spreading work evenly saves only a part of what one stage has been given on top.
        heavier = analysis.mean_growth * any(cost.cause is SlowCause.HEAVY_STAGE for cost in costs.shown)
        if slowed and costs.joint_share * level + heavier * (not has_more_work) < slowdown / 2:
            unexplained = _reason(more_work=has_more_work, opaque=models[-1].table.opaque, whole=whole)
        if more_work > np.clip(usual.seconds, *policy.new_usual_seconds):
            usual, slowed, unexplained, more_work = Usual(), False, None, 0.0
        # A slow machine must not become its own measure.
        is_faulty = analysis.has_covered_slow_gpu or any(cost.cause.is_hardware for cost in costs.shown)
        profile = None if usual.profile and is_faulty else analysis.profile
    if not slowed:
        usual = learned(usual, pace, profile, elapsed, policy)

    history = before.history
    if has_changed:  # the points since the change are means of two paces
        earlier = tuple(point for point in history if point[0] < now - window.steady_seconds)
        history = (*earlier, (now - window.steady_seconds, level)) if earlier else ()
    began = now - min(window.steady_seconds, policy.window_seconds)
    since = (began if before.slowed_since is None else before.slowed_since) if slowed else None
    speed = Speed(
        step_seconds=level,
        usual_step_seconds=usual.step_seconds,
        totals=report.totals,
        steps=state.last,
        counted_here=report.first_rank == 0,
        costs=costs.shown,
        hidden_costs=costs.hidden,
        joint_share=costs.joint_share,
        slowed_since=since,
        lastingly_slow=since is not None and now - since >= policy.lasting_seconds,
        unexplained=unexplained,
        split=split,
        history=_with_point(history, now, level),
        lost_seconds=lost,
        largest_costs=largest,
        paused_seconds=before.paused_seconds + float(seconds[new & ~regular].sum()),
        delays=state.delays,
        measured_at=now,
    )
    return replace(
        state,
        usual=usual,
        speed=speed,
        assessed_at=now,
        assessed_from=window.first_step,
        assessed_up_to=state.last,
        unpriced_seconds=unpriced,
        more_work_seconds=more_work,
    )


def _reason(*, more_work: bool, opaque: bool, whole: bool) -> Unexplained:
    if more_work:
        return Unexplained.IN_A_GRAPH if opaque else Unexplained.MORE_WORK
    return Unexplained.UNKNOWN if whole else Unexplained.OUT_OF_SIGHT


def _with_known_lines(costs: Costs, before: Sequence[Cost]) -> Costs:
    """A rare stall is always in the log, but its line and its ranks are only in a traced step that held one."""
    known: dict[SlowCause, Cost] = {cost.cause: cost for cost in before if cost.cause is SlowCause.DATA_LOADER}
    shown = (cost if cost.where else known.get(cost.cause, cost)._replace(share=cost.share) for cost in costs.shown)
    return costs._replace(shown=tuple(shown))


def _with_losses(lost: Mapping[SlowCause, float], costs: Costs, seconds: float) -> Mapping[SlowCause, float]:
    """Costs that overlap share what they lose together, so that the causes add up to the time that was lost."""
    every = (*costs.shown, *costs.hidden)
    total, added = sum(cost.share for cost in every), dict.fromkeys(SlowCause, 0.0) | dict(lost)
    for cost in every:
        added[cost.cause] += (
            seconds * cost.share * min(costs.joint_share / total, 1.0 if not costs.hidden else math.inf)
        )
    return added


def _with_largest(largest: Mapping[SlowCause, Cost], costs: Sequence[Cost]) -> Mapping[SlowCause, Cost]:
    larger = {cost.cause: cost for cost in costs if cost.share >= largest.get(cost.cause, cost).share}
    return {**largest, **larger}


def _with_point(history: tuple[tuple[float, float], ...], at: float, seconds: float) -> tuple[tuple[float, float], ...]:
    """The points stay evenly spread over the world's life, and the last is always the latest."""
    if len(history) > 2 and history[-1][0] - history[-2][0] < (at - history[0][0]) / _MOST_HISTORY:
        history = history[:-1]
    if len(history) >= 2 * _MOST_HISTORY:
        slots = {
            round((time - history[0][0]) / (at - history[0][0] or 1) * _MOST_HISTORY): n
            for n, (time, _) in enumerate(history)
        }
        history = (history[0], *(history[n] for n in slots.values() if n))
    return (*history, (at, seconds))
