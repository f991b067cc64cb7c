import functools
import inspect

import pytest

from fr_exporter import probe
from tests.support.records import recorded, recording


@pytest.fixture
def runs(tmp_path):
    with recording(tmp_path):
        yield lambda: {key: plans.runs for key, plans in recorded(tmp_path).plans.items()}


@pytest.fixture
def base():
    class Base:
        def plan(self, outcome):
            """Plans."""
            if isinstance(outcome, BaseException):
                raise outcome
            return outcome

    return Base


def test_results_exceptions_and_the_signature_are_untouched(runs, base, tmp_path):
    planner, result, error = probe.register_planner(base)(), object(), KeyboardInterrupt()
    assert planner.plan(outcome=result) is result
    with pytest.raises(KeyboardInterrupt) as raised:
        planner.plan(error)
    assert (raised.value, error.__context__) == (error, None)
    assert (str(inspect.signature(planner.plan)), planner.plan.__doc__) == ("(outcome)", "Plans.")
    assert runs() == {("Base", "none"): 2}
    assert list(recorded(tmp_path).plans["Base", "none"].failures) == ["KeyboardInterrupt"]


def test_each_plan_of_a_subclass_is_recorded_once_under_its_name(runs, base):
    class Earlier(base):
        def plan(self, outcome):
            return outcome

    probe.register_planner(base)
    probe.register_planner(base, technique="emo")

    class Inheriting(base):
        pass

    class Retrying(base):
        @functools.wraps(base.plan)
        def plan(self, outcome):
            try:
                return super().plan(ValueError())
            except ValueError:
                return super().plan(outcome)

    class Mixin:
        def plan(self, outcome):
            return outcome

    class Mixed(Mixin, base):
        pass

    planners = (Earlier, Inheriting, Retrying, Mixed)
    assert [planner().plan(7) for planner in planners] == [7] * 4
    assert Mixin().plan(7) == 7
    assert runs() == {(planner.__name__, "emo"): 1 for planner in planners}


def test_a_classs_own_init_subclass_still_runs(runs, base):
    @probe.register_planner
    class Tagged(base):
        def __init_subclass__(cls, tag):
            cls.tag = tag

    class Child(Tagged, tag="x"):
        def plan(self):
            return self.tag

    assert (Child().plan(), base().plan(1), runs()) == ("x", 1, {("Child", "none"): 1})


def test_a_class_that_cannot_be_wrapped_is_returned_as_it_was(runs, tmp_path):
    class Static:
        plan = staticmethod(abs)

    assert [probe.register_planner(odd) for odd in (Static, int)] == [Static, int]
    assert (Static().plan(-1), recorded(tmp_path).drops) == (1, {"hook": 2})
