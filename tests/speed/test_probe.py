"""The parts of the probe's timing that need no torch."""

from types import SimpleNamespace

import pytest

from fr_exporter.probe.rank.budget import TRACES_SHARE
from fr_exporter.probe.timing.period import Period
from fr_exporter.probe.timing.schedule import Schedule
from fr_exporter.probe.timing.summary import MOST_SEGMENTS, summarise
from fr_exporter.probe.timing.trace import WORK, GroupInfo, StackSample, TraceRecorder

STEPS = range(100, 20_100)


def settled(cost, step_seconds=0.5):
    schedule = Schedule(8)
    schedule.note_trace(cost)
    schedule.note_steps([step_seconds] * 20)
    return schedule


@pytest.mark.parametrize("cost", [0.003, 0.03, 0.15])
def test_tracing_keeps_to_its_share_of_the_time(cost):
    traced = sum(map(settled(cost).traces, STEPS))
    assert traced * cost / (len(STEPS) * 0.5) == pytest.approx(TRACES_SHARE, rel=0.03)


def test_ranks_with_different_costs_have_the_dearest_ones_steps_in_common():
    cheap, dear = (set(filter(settled(cost).traces, STEPS)) for cost in (0.004, 0.011))
    assert dear < cheap


@pytest.mark.parametrize("period", [2, 4, 5, 8, 10])
def test_traced_steps_fall_evenly_on_a_jobs_own_period(period):
    traced = list(filter(settled(0.004).traces, STEPS))
    assert sum(step % period == 0 for step in traced) / len(traced) == pytest.approx(1 / period, rel=0.1)


def test_a_lasting_change_brings_a_burst_and_a_pause_does_not():
    schedule = settled(10.0)
    schedule.note_steps([0.5, 30.0, 0.5, 0.5])
    assert sum(map(schedule.traces, range(100, 200))) == 0
    schedule.note_steps([0.8] * 4)
    assert sum(map(schedule.traces, range(200, 300))) == 14


def test_a_job_that_keeps_changing_runs_out_of_bursts():
    schedule, traced = settled(1000.0), 0
    for change in range(100):
        schedule.note_steps([(0.8, 0.5)[change % 2]] * 5)
        traced += sum(map(schedule.traces, range(100 + 20 * change, 120 + 20 * change)))
    assert traced == 8 * 14


def steps_found(calls, seconds_a_call):
    period, ends = Period(), []
    for number, call in enumerate(calls, 1):
        if not period.length:
            period.learn(call, number * seconds_a_call)
        elif step := period.count():
            ends.append((step, number))
    return ends


def test_an_inner_loop_is_not_taken_for_the_steps():
    ends = steps_found(["setup"] * 3 + (["layer"] * 40 + ["gradients", "loss"]) * 30, 0.01)
    assert len(ends) > 15
    assert all(number == 42 * step for step, number in ends)


def test_ranks_that_find_the_period_at_different_times_number_their_steps_alike():
    early, late = (steps_found(["gather", "scatter", "reduce"] * 100, seconds) for seconds in (0.1, 0.02))
    assert set() < set(late) < set(early)


def test_calls_that_are_too_frequent_are_not_counted():
    period = Period()
    for number in range(6000):
        if not period.gave_up:
            period.learn(number % 3, number / 2000)
    assert (period.gave_up, period.length) == (True, 0)


def test_a_step_of_many_collectives_is_summed_up_in_a_few_segments():
    trace, group = TraceRecorder(SimpleNamespace(on_device=True), None), GroupInfo(1, "dp", 2)
    trace.activities += [group, WORK] * 800
    times = [0.0, *(0.2 + 0.001 * number for number in range(1601))]
    trace.samples.append(StackSample(1, 0.2, ("log", "train.py", 7), False))
    trace.overhead = 0.04
    summary = summarise(trace, times)
    assert len(summary["segments"]) == MOST_SEGMENTS
    work, _, _, host, _, waiting = map(sum, zip(*summary["segments"], strict=True))
    assert (work, host, waiting, summary["seconds"]) == pytest.approx((0.8, 0.195, 0.8, 1.795))
    assert summary["host_lines"] == [("log", "train.py", 7, 0.2)]


def test_steps_that_are_found_only_after_the_first_have_passed_are_traced_too():
    schedule = Schedule(4)
    schedule.note_steps([0.08] * 5)
    assert sum(map(schedule.traces, range(40, 540))) == pytest.approx(20, abs=2)  # one in 2 s
