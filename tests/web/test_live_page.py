"""A live NCCL job on an emulated device, read at once on its own exporter's page and on a hub's."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.hub.test_serving import hub_of
from tests.support import browsing
from tests.support.browsing import look_up, refreshed, shown_rows, steps, url
from tests.support.exporter import serve
from tests.support.live import STALL, wait_for_job
from tests.support.nogpu import machine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300, func_only=True)]  # the fixture may have to install torch


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    home = tmp_path_factory.mktemp("live")
    with machine() as torch, serve(home, *STALL) as sidecar, hub_of(home, sidecar.address) as hub:

        def start(name):
            variables = {"FR_EXPORTER_STATS_DIR": home / "stats", "FR_EXPORTER_TRAINING_JOB": name}
            return torch.job(home / name, workload="ring", variables=variables)

        with start("llama") as job:
            yield SimpleNamespace(exporters=(sidecar, hub), job=job, start=start)


@pytest.fixture
def pages(rig, visit):
    rig.job.release()
    for exporter in rig.exporters:
        wait_for_job(exporter, name="llama", state="healthy", ranks_in_sight=4)
    return [visit(url(exporter, "?training_job=llama")) for exporter in rig.exporters]


@pytest.mark.wide
def test_running_ranks_are_never_drawn_as_behind_though_one_is_slow(rig, pages):
    own, hub = pages
    rig.job.fault("slow", 1)
    expect(own.locator("#timeline-1 .step", has_text="all_reduce").first).to_be_visible()
    for _ in range(4):
        rig.job.advance(1)
        for page in pages:
            refreshed(page)
            assert page.locator(".step.missing, .lag .behind, .node").count() == 0
            assert "ranks behind" not in page.locator("main").text_content()
    assert hub.locator("#members-1 tbody td:nth-child(2)").all_text_contents() == ["is running"] * 4


def test_a_hang_in_transfers_reaches_a_reader_who_has_selected_a_word_or_left_the_tab(rig, pages):
    for page in pages:
        page.locator("h1").dblclick(position={"x": 20, "y": 15})
        assert page.evaluate("getSelection().toString()").strip() == "Nothing"
        page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    rig.job.fault("stuck", 2)
    for page in pages:
        expect(page.locator("h1")).to_have_text("Rank 2 holds up the job")
        expect(page.locator(".verdict")).to_have_class(re.compile("desync"))
        expect(page).to_have_title("desync: llama · fr-exporter")

        transfers = page.locator(".timeline", has_text="sends and receives")
        expect(transfers.locator(".culprit .parting")).to_have_text(re.compile(r"not called\s*(recv|send)"))
        for rank, call in ((1, r"send\s*to"), (3, r"recv\s*from")):
            lane = transfers.locator("tr", has=page.locator("th", has_text=f"rank {rank}"))
            expect(lane.locator(".parting")).to_have_text(re.compile(rf"… {call} rank 2"))
        assert steps(page, ".culprit")[-2:] == ["✓ all_reduce", "not called"]

        browsing.it_reads_at_each_width(page)
        browsing.a_wrong_rank_is_refused_and_nothing_closes(page, 4)
        page.get_by_label("Filter members").fill("1")
        expect(shown_rows(page).locator("td:first-child")).to_have_text(["1"])
        page.locator(".node.waiting .rank", has_text="3").click()
        expect(page.locator("#found")).to_contain_text("Rank 3 waits in")

    for page in pages:
        page.locator("#stacks-1 summary").first.focus()
    for page in pages:
        sentence = page.locator(".sentence")
        expect(sentence).not_to_have_text(sentence.text_content())  # it counts the seconds
        expect(page.locator("#stacks-1 summary").first).to_be_focused()


@pytest.mark.wide
def test_a_silent_ranks_old_sample_is_not_drawn_as_current(rig, pages):
    rig.job.fault("gil", 1)
    for page in pages:
        expect(page.locator(".node.culprit .badge")).to_have_text("unresponsive")
        expect(page.locator(".timeline .culprit .parting").first).to_have_text("unknown")
        assert not {"not called", "… all_reduce"} & set(steps(page, ".culprit"))
        assert page.locator(".step.missing, .lag .behind").count() == 0


@pytest.mark.wide
def test_the_page_stays_on_its_job_while_another_dies_and_then_tells_that_in_the_past(rig, pages):
    for page, exporter in zip(pages, rig.exporters, strict=True):
        page.goto(url(exporter))
    with rig.start("mixtral") as other:
        other.fault("killed", 2)
        for page in pages:
            expect(page.locator("#elsewhere")).to_have_text("Another job is stuck: mixtral")
            expect(page.locator(".about b")).to_have_text("llama")
            expect(page).to_have_title("+1 stuck · healthy: llama · fr-exporter")
            page.locator("#elsewhere a").click()
            expect(page.locator(".sentence")).to_contain_text("3 ranks wait on it")
            assert page.locator(".step.missing, .lag .behind").count() == 0
    for page in pages:
        expect(page.locator("h1")).to_have_text("Rank 2 died and brought the job down")
        expect(page.locator(".sentence")).to_contain_text("3 ranks waited on it")
        assert not re.findall(r".*\bwaits?\b.*", page.locator(".story").inner_text())
        look_up(page, "2")
        expect(page.locator("#found")).to_contain_text("Rank 2 was killed")
