"""Finding one's way among many jobs and ranks, on a real hub of hand-built pods and in a saved page."""

import contextlib
import json
import os
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.hub.test_serving import hub_of
from tests.hub.test_silence import NOW, ranks_at
from tests.support import browsing
from tests.support.browsing import PHONE, look_up, refreshed, shown_rows, url
from tests.support.exporter import COMMAND, serve
from tests.support.live import wait_for_job
from tests.support.pods import deal, serving
from tests.support.rig import wait_for
from tests.support.story import Story
from tests.web.test_page import hung

pytestmark = pytest.mark.slow

TEAMS = [f"research-team-{number}" for number in range(10)]


@contextlib.contextmanager
def hub_with(home, pods):
    with contextlib.ExitStack() as stack:
        listed = [
            {
                "targets": [stack.enter_context(serving(pod))],
                "labels": {name: getattr(pod.target, name) for name in ("namespace", "pod", "node")},
            }
            for pod in pods
        ]
        (home / "targets.json").write_text(json.dumps(listed))
        yield stack.enter_context(hub_of(home, f"file:{home / 'targets.json'}"))


def pods_of(namespace, size=4, *, stuck=False):
    ranks = ranks_at(NOW + 20, hung=stuck, size=size)
    return deal(ranks, size, [range(size // 2), range(size // 2, size)], namespace)


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """Eleven jobs of one name, of which one is large and hung."""
    pods = pods_of("production", 1024, stuck=True) + [pod for team in TEAMS for pod in pods_of(team)]
    with hub_with(tmp_path_factory.mktemp("hub"), pods) as started:
        wait_for_job(started, state="desync", ranks_in_sight=1024)
        wait_for(lambda: [job["state"] for job in started.report()["jobs"]].count("healthy") == 10, started.report)
        yield url(started)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    home = tmp_path_factory.mktemp("saved")
    hung(1024).write(home / "dumps" / "production")
    for team in TEAMS:
        Story(4).run().write(home / "dumps" / team)
    assert subprocess.run([*COMMAND, "analyze", home / "dumps", "--html", home / "page.html"]).returncode == 1
    return (home / "page.html").as_uri()


@pytest.fixture(params=["hub", pytest.param("saved", marks=pytest.mark.wide)])
def page(request, visit):
    return visit(request.getfixturevalue(request.param))


def test_any_of_1024_ranks_is_found_by_filter_by_link_and_by_number(page):
    browsing.a_wrong_rank_is_refused_and_nothing_closes(page, 1024)
    numbers = shown_rows(page).locator("td:first-child")
    page.locator("#members-1-filter").fill("1001")
    expect(numbers).to_have_text(["1001"])
    expect(shown_rows(page)).to_contain_text("waits in all_reduce #4")
    page.locator("#members-1-filter").fill("no such thing")
    expect(page.locator("#members-1 .matches")).to_have_text("Nothing matches.")
    page.locator("#members-1-filter").fill("waiting")
    expect(page.locator("#members-1 .matches")).to_contain_text("1023 found")

    page.locator("#members-1-filter").fill("")
    answer = page.locator("#found" if page.url.startswith("http") else "#members-1 tbody tr:visible")
    page.locator(".node.waiting .rank", has_text="1023").click()
    expect(answer).to_contain_text(re.compile("1023.*waits in"))
    expect(answer).to_be_in_viewport()
    look_up(page, "rank 2")
    expect(answer).to_contain_text("never called all_reduce #4" if page.url.startswith("http") else "waits in nothing")


@pytest.mark.wide
def test_each_of_eleven_jobs_is_counted_found_and_opened_on_a_phone(page):
    browsing.it_reads_at_each_width(page)
    page.set_viewport_size(PHONE)
    expect(page.locator("#jobs h2")).to_have_text("11 jobs 1 desync, 10 healthy")
    for team in (TEAMS[0], TEAMS[-1]):
        page.get_by_label("Filter jobs").fill(team)
        page.locator("#jobs a:visible").click()
        expect(page.locator(".verdict", has_text=team)).to_be_in_viewport()
        expect(page.get_by_label("Filter jobs")).to_have_value(team)
    page.get_by_label("Filter jobs").fill("")
    page.locator("#jobs a").last.click()
    expect(page.locator(".verdict").last).to_be_in_viewport()
    for current in page.locator("#jobs [aria-current]").all():
        expect(current).to_be_in_viewport(ratio=0.9)


def test_a_hubs_running_job_has_its_ranks_places_and_no_empty_picture(hub, visit):
    page = visit(f"{hub}?training_job=llama&namespace={TEAMS[3]}&rank=3")
    expect(page.locator(".about")).to_contain_text(f"namespace {TEAMS[3]}")
    expect(page.locator("#found")).to_have_text("Rank 3 is running pod-1 on gpu-1")
    expect(page.locator(".story h2")).to_have_text(["Members 4"])
    expect(page.locator("#elsewhere")).to_have_text("Another job is stuck: production/llama")


@pytest.mark.wide
def test_a_click_a_selection_and_the_focus_survive_a_refresh_that_changes_the_page(tmp_path, visit):
    pods = pods_of("production")
    with hub_with(tmp_path, pods) as hub:
        page = visit(url(hub))
        heading = page.locator("#members-1 summary")
        heading.focus()
        page.evaluate("getSelection().selectAllChildren(document.querySelector('.about b'))")
        for pod, stuck in zip(pods, pods_of("production", stuck=True), strict=True):
            pod.ranks = stuck.ranks
        expect(page.locator("h1")).to_have_text("Rank 2 holds up the job")
        expect(heading).to_be_focused()
        assert page.evaluate("getSelection().toString()") == "llama"

        # An answer that moves the heading arrives between the press and the release.
        held = []
        page.route("**/?*", held.append)
        wait_for(lambda: page.evaluate("1") and held, "the next request")
        for pod, running in zip(pods, pods_of("production"), strict=True):
            pod.ranks = running.ranks
        wait_for_job(hub, state="healthy")
        heading.hover()
        page.mouse.down()
        with page.expect_event("requestfinished"):
            held[0].continue_()
        page.mouse.up()
        expect(page.locator("h1")).to_have_text("Nothing is stuck")
        expect(page.locator("#members-1")).to_have_attribute("open", "")


@pytest.mark.wide
def test_a_pod_that_has_gone_has_its_rows_and_a_next_step_and_the_title_says_when_the_hub_has(tmp_path, visit):
    pods = pods_of("production", stuck=True)
    with hub_with(tmp_path, pods[:1]) as hub:
        page = visit(url(hub))
        expect(page.locator("h1")).to_have_text("No proven culprit; check ranks 2-3")
        expect(page.locator("#advice-1")).to_contain_text("Check that the pod and the sidecar of ranks 2-3")
        expect(page.locator("#members-1 .suspect")).to_contain_text(["no sidecar reports it"] * 2)
    refreshed(page)
    expect(page).to_have_title("no answer · last seen: stalled: llama · fr-exporter")


@pytest.mark.wide
def test_missing_corrupt_and_unexplained_dumps_each_have_rows_and_advice_that_fits(tmp_path, visit):
    hung().write(tmp_path / "dumps" / "missing", without=[2])
    for dump in hung().write(tmp_path / "dumps" / "corrupt").iterdir():
        dump.write_bytes(dump.read_bytes()[:40])
        os.utime(dump, (0, 0))  # so that it cannot be still being written
    unexplained = Story(4).run()
    unexplained.call(finished=False)
    unexplained.write(tmp_path / "dumps" / "unexplained")
    sends = Story(3).run(steps=1)
    for _ in range(4):
        for rank, side in ((0, ("send", 1)), (1, ("recv", 0)), (1, ("send", 2)), (2, ("recv", 1))):
            sends.transfer(rank, side)
    sends.transfer(1, ("recv", 0), finished=False)
    sends.transfer(2, ("recv", 1), finished=False)
    sends.write(tmp_path / "dumps" / "sends")
    with serve(tmp_path) as exporter:
        page = visit(url(exporter))
        for name, advice, row in [
            ("missing", "Add the dump of rank 2", "its dump is missing"),
            ("corrupt", "Look for whole copies", "out of sight"),
            ("unexplained", "nvidia-smi", "waits in all_reduce"),
        ]:
            page.locator("#jobs a", has_text=name).click()
            expect(page.locator("#advice-1")).to_contain_text(advice)
            expect(page.locator("#members-1 tr", has=page.get_by_text("2", exact=True))).to_contain_text(row)

        page.locator("#jobs a", has_text="sends").click()
        expect(page.locator(".timeline caption")).to_have_text(["sends and receives, in each rank's own order"])
        assert browsing.steps(page, ".culprit")[-2:] == ["✓ sendto rank 1", "not calledsend to rank 1"]
