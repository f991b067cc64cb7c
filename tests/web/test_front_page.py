"""What the front page says first, and where its links lead."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fr_exporter.model.snapshot import Snapshot, Unreadable, Watched
from fr_exporter.web.app import App, Request
from fr_exporter.web.history import history_page, incident_page
from fr_exporter.web.selection import Selection
from tests.incidents.scene import Run, Scene, fallen
from tests.support.browsing import PHONE

T = 2_000_000_000.0


def get(snapshot, query="", path="/", ready=True):
    return App(SimpleNamespace(snapshot=snapshot, ready=ready, healthy=True)).respond(Request("GET", path, query))


def text(*arguments, **options):
    return get(*arguments, **options).body.decode().partition("<body")[2].partition("<script")[0]


def with_an_ended_hang(*others):
    run = Run(T - 99, "over")
    scene = Scene(T).show(T + 20, run.hung(T, T + 20))
    return scene.show(T + 30, run.hung(T, T + 30, ends=fallen(T + 21)), *others).manager.snapshot


def test_a_job_that_has_ended_comes_last_and_is_not_red():
    stalled = Run(T - 99, "stalled").hung(T, T + 30, in_sight=[0, 1])
    page = text(with_an_ended_hang(stalled, Run(T - 99, "well").running(T + 30)))
    listing = page.partition('id="jobs"')[2].partition("</nav>")[0]
    assert re.findall(r"pill (\w+)", listing) == ["stalled", "healthy", "ended"]
    assert "1 stalled, 1 healthy, 1 ended" in listing


def test_a_hub_that_reaches_no_sidecar_says_that_first_and_lists_each_once():
    failing = Unreadable("10.0.0.1:19870", "io_error", "the sidecar does not answer", "team/pod-0 on gpu-0")
    page = text(Snapshot(unreadable=(failing,), watched=(Watched("sidecar", failing.path, False),)))
    assert re.findall("<h1>(.*)</h1>", page) == ["The hub reaches none of its 1 sidecar"]
    assert (page.count(failing.path), page.count(failing.place)) == (1, 1)


@pytest.mark.parametrize(
    ("ready", "starting", "headline"),
    [(False, 0, "The exporter is starting"), (True, 4, "A job is starting"), (True, 0, "No job in sight")],
)
def test_what_is_starting_says_so(ready, starting, headline):
    assert f"<h1>{headline}</h1>" in text(Snapshot(starting=starting), ready=ready)


def test_a_link_to_a_job_that_has_gone_opens_its_incident():
    snapshot = with_an_ended_hang()
    gone, link = replace(snapshot, jobs=()), "training_job=over&world=w"
    assert dict(get(gone, link).headers)["Location"] == f"incident?id={snapshot.history.incidents[0].id}"
    assert [get(*asked).status for asked in ((snapshot, link), (gone, f"{link}&reading=x"))] == [200, 200]


def test_the_runbook_and_the_jobs_page_link_to_each_other():
    snapshot = Scene(T).show(T + 20, Run(T - 99, "<a>").hung(T, T + 20)).manager.snapshot
    query, anchor = re.search(r'href="runbook\?(.*)#(\w+)"', text(snapshot)).groups()
    runbook = get(snapshot, query.replace("&amp;", "&"), "/runbook").body.decode()
    assert f'id="{anchor}"' in runbook
    assert f'<a href="./?{query}">&lt;a&gt;, live</a>' in runbook


def test_a_total_counts_the_incidents_that_its_link_lists():
    scene = Scene(T)
    for start, name, node in ((0, "a", "n1"), (1000, "b", "n2"), (2000, "c", "n1")):
        run, since = Run(T + start - 99, name, node=node), T + start
        scene.show(since + 250, run.hung(since, since + 250))
    scene.resume(run, since + 251).show(T + 3020, run.hung(T + 3000, T + 3020)).resume(run, T + 3021)
    page = history_page(scene.manager.snapshot, Selection())
    totals = re.findall(r'\?(node|where)=[^"]+">([^<]+)</a></td>\s*<td>\d+</td>\s*<td>(\d+)</td>', page)
    assert totals == [("node", "n1", "3"), ("where", "/work/data.py:41", "4")]


@pytest.mark.slow
def test_on_a_phone_an_incidents_culprit_node_and_line_are_on_screen(visit, tmp_path):
    snapshot = with_an_ended_hang()
    pages = (
        incident_page(snapshot, Selection(), snapshot.history.incidents[0], None),
        history_page(snapshot, Selection()),
    )
    for number, markup in enumerate(pages):
        (file := tmp_path / f"{number}.html").write_text(markup.replace(" data-served", ""))
        cells = visit(file.as_uri(), viewport=PHONE).locator(".wrapping td")
        for words in ("rank 2", "gpu-2", "data.py:41"):
            box = cells.filter(has_text=re.compile(words)).bounding_box()
            assert 0 <= box["x"] < box["x"] + box["width"] <= PHONE["width"], words
