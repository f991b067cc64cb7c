"""When each kind of failure pages, and how severely, under promtool. The exporters' real triage gives the kinds."""

from collections import defaultdict
from dataclasses import replace

import pytest
import yaml

from fr_exporter.incidents.manager import IncidentManager, IncidentSettings
from fr_exporter.model.rank import Ending
from fr_exporter.model.trace import Frame
from tests.rules.promtool import alert, check, scraped
from tests.rules.test_hang_alerts import ALONE, HALVES, STOP, ended, idle, job, waiting
from tests.rules.test_hub_alerts import HUB, hub_of
from tests.support.cluster import CHART, render

TOGETHER = {"b": (0, 1, 2, 3)}
TELLING = ("rank", "cause", "severity")
HELD_UP = alert("RankHoldsUpJob", rank=2, cause="absent", severity="warning")


def triaged(timeline):
    desks = defaultdict(lambda: IncidentManager(IncidentSettings(), lambda *_: b"", 0))

    def at(t):
        for pod, snapshot in timeline(t).items():
            desks[pod].update(replace(snapshot, taken_at=t))
        return {pod: desks[pod].snapshot for pod in timeline(t)}

    return at


def series(timeline, seconds, hub):
    hubs = scraped(triaged(hub_of(timeline)), seconds, **HUB) if hub else {}
    return scraped(triaged(timeline), seconds) | hubs


def page(cause, severity="critical"):
    return alert("CollectiveDesync", rank=2, cause=cause, severity=severity)


def dies(how, detail=""):
    def rank(number, t):
        gone = ended(idle(number, STOP), how)
        return replace(gone, probe=replace(gone.probe, end=gone.probe.end._replace(detail=detail)))

    return rank


def falls(number, t):
    return ended(idle(number, STOP), Ending.LOST_PEER, 1)


RAISES = dies(Ending.CRASHED, "ValueError: bad shape")
each_set_up = pytest.mark.parametrize(
    ("layout", "hub"), [(TOGETHER, False), (HALVES, False), (ALONE, True)], ids=["one pod", "two pods", "a hub"]
)


@each_set_up
@pytest.mark.parametrize(
    ("odd", "severity"),
    [
        (RAISES, "warning"),
        (dies(Ending.CRASHED, "RuntimeError: CUDA error: uncorrectable ECC error encountered"), "critical"),
        (dies(Ending.VANISHED), "critical"),
    ],
    ids=["its own exception", "an ECC error", "a kill"],
)
def test_only_the_scripts_own_exception_is_a_warning(tmp_path, layout, hub, odd, severity):
    check(tmp_path, series(job(falls, odd, layout), 40, hub), {40: [page("dead", severity)]}, labels=TELLING)


def test_an_exception_pages_after_all_when_the_job_hangs_on(tmp_path):
    firing = {65: [page("dead", "warning")], 75: [page("dead")]}
    check(tmp_path, series(job(waiting, RAISES, ALONE), 75, hub=True), firing, labels=TELLING)


@pytest.mark.parametrize(
    ("setting", "severity"), [("exception=critical", "critical"), ("exception=null,dead=ticket", "ticket")]
)
def test_the_chart_sets_the_severity_by_kind_or_by_cause(tmp_path, setting, severity):
    flags = [f"--set=prometheusRule.severity.{one}" for one in setting.split(",")]
    (resource,) = render(CHART, "--show-only=templates/prometheusrule.yaml", *flags)
    (rules := tmp_path / "rules.yml").write_text(yaml.safe_dump(resource["spec"]))
    given = series(job(falls, RAISES, TOGETHER), 40, hub=False)
    check(tmp_path, given, {40: [page("dead", severity)]}, labels=TELLING, rules=rules)


@each_set_up
@pytest.mark.parametrize(
    ("frame", "pages_at"),
    [(Frame("read", "/code/data.py", 1), 70), (Frame("save", "/lib/torch/serialization.py", 1), 100)],
    ids=["a hang", "a checkpoint"],
)
def test_a_checkpoint_has_longer_and_still_pages_before_the_timeout(tmp_path, layout, hub, frame, pages_at):
    timeline = job(waiting, lambda number, t: replace(idle(number, t), stack=(frame,)), layout)
    near = [alert("CollectiveTimeoutNear", severity="warning")] * (pages_at == 100)
    firing = {30: [HELD_UP], pages_at - 5: [HELD_UP], pages_at: [page("absent"), *near]}
    check(tmp_path, series(timeline, pages_at, hub), firing, labels=TELLING)
