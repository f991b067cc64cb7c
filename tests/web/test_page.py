"""The real exporter's page in real Chromium."""

import os
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.browsing import url
from tests.support.exporter import COMMAND, serve
from tests.support.gloo import training
from tests.support.live import STALL
from tests.support.records import run_script
from tests.support.rig import shared
from tests.support.simulation import simulate
from tests.support.story import Story, write_dumps

pytestmark = pytest.mark.slow


def hung(size=4, absent=2):
    story = Story(size).run()
    story.call(by=[rank for rank in range(size) if rank != absent], finished=False)
    return story


@pytest.mark.wide
def test_an_open_page_follows_a_live_gloo_job_into_a_hang_and_out_of_it(tmp_path, visit):
    with serve(tmp_path, *STALL, "--training-job", "llama") as exporter:
        page = visit(url(exporter))
        expect(page.locator("h1")).to_have_text("No job in sight")
        with training(tmp_path, fault="loader", rank=2) as job:
            expect(page.locator("h1")).to_have_text("Rank 2 holds up the job")
            expect(page.locator(".sentence")).to_contain_text("3 ranks wait on it")
            expect(page.locator(".sentence")).to_contain_text("it has been in hold_until_released (train.py:")
            expect(page.locator(".node.culprit b")).to_have_text(["rank 2"])
            expect(page.locator(".node.waiting b")).to_have_count(3)  # its partner in each group, and theirs
            expect(page.locator(".timeline .culprit .parting").first).to_have_text("not called")
            expect(page.locator(".stack.culprit li", has_text="fetch_batch")).to_be_visible()
            assert page.title() == "desync: llama · fr-exporter"

            job.release()
            expect(page.locator("h1")).to_have_text("Nothing is stuck")
            expect(page.locator(".culprit")).to_have_count(0)


def test_real_nccl_dumps_mark_exactly_the_injected_ranks(tmp_path, visit):
    with serve(tmp_path, "--dump-dir", shared("dumps")) as exporter:
        page = visit(url(exporter))
        expect(page.locator("#jobs .pill")).to_have_text(["desync", "desync"])
        for name, ranks in {"gpu-error": ["12", "14"], "gil-held": ["9", "14"]}.items():
            page.locator("#jobs a", has_text=name).click()
            expect(page.locator("h1")).to_have_text(f"Ranks {', '.join(ranks)} hold up the job")
            expect(page.locator(".lag thead .culprit")).to_have_text(ranks)
            expect(page.locator("#members-1 .culprit td:first-child")).to_have_text(ranks)
            expect(page.locator("#members-1 .waiting")).to_have_count(14)


@pytest.mark.wide
def test_a_job_of_1024_ranks_reads_on_one_screen_and_any_rank_can_be_found(tmp_path, visit):
    job = simulate(1, mesh=(4, 32, 8), faults=["absent"], complete=True, steps=2)
    (culprit,) = job.faults
    job.write(tmp_path / "dumps")
    with serve(tmp_path) as exporter:
        page = visit(url(exporter))
        expect(page.locator("h1")).to_have_text(f"Rank {culprit} holds up the job")
        expect(page.locator(".node.culprit")).to_be_in_viewport(ratio=0.9)
        expect(page.locator(".lag thead .culprit")).to_have_text([str(culprit)])
        assert 1 < page.locator(".node").count() <= 12
        assert page.evaluate("document.documentElement.scrollWidth") <= 1200

        page.get_by_label("Find a rank").fill("1001")
        page.keyboard.press("Enter")
        expect(page.locator("#found")).to_contain_text("Rank 1001 waits in")
        expect(page.locator("#members-1 tbody td").first).to_have_text("1001")


def test_a_mismatch_is_side_by_side_with_only_the_differing_field_marked(tmp_path, visit):
    story = Story(4).run()
    story.call(by=[0, 1, 3], finished=False, dtype="BFloat16")
    story.call(by=[2], finished=False, dtype="Half")
    story.write(tmp_path / "dumps")
    with serve(tmp_path) as exporter:
        page = visit(url(exporter))
        expect(page.locator(".sides thead th")).to_have_text(["ranks 0-1, 3", "rank 2"])
        expect(page.locator(".sides tr", has_text="dtypes").locator("td")).to_have_text(["BFloat16", "Half"])
        expect(page.locator("mark")).to_have_text(["Half"])


def test_a_refresh_keeps_what_the_reader_opened_and_typed_and_says_when_it_fails(tmp_path, visit):
    story = hung(size=16, absent=12)
    story.write(tmp_path / "dumps")
    with serve(tmp_path) as exporter:
        page = visit(url(exporter))
        page.locator("#members-1 summary").click()
        page.get_by_label("Filter members").fill("12")
        shown = page.locator("#members-1 tbody tr:visible")
        expect(shown).to_have_count(1)
        expect(shown).to_contain_text("absent")

        story.call(by=[12])
        for recorder in story.recorders:
            recorder.finish(recorder.entries[-1], story.now)
        story.write(tmp_path / "dumps")
        expect(page.locator("h1")).to_have_text("Nothing is stuck")
        expect(shown).to_have_count(1)
        expect(shown).not_to_contain_text("absent")
        expect(page.get_by_label("Filter members")).to_be_focused()
        expect(page.locator("#offline")).to_be_hidden()
    expect(page.locator("#offline")).to_be_visible()


def test_with_nothing_to_show_it_says_where_it_looks_and_what_to_set(tmp_path, visit):
    with serve(tmp_path) as exporter:
        page = visit(url(exporter, "?training_job=llama&world=3f9c"))
        expect(page.locator("#lost")).to_contain_text("does not see llama 3f9c")
        expect(page.locator("#empty")).to_contain_text("TORCH_FR_BUFFER_SIZE")
        row = page.locator("#watched tr", has_text=str(tmp_path / "dumps"))
        expect(row).to_be_visible()
        expect(row).to_contain_text("missing or unreadable")


def test_records_and_refused_files_are_there_at_a_glance(tmp_path, visit):
    code = """
        from fr_exporter import probe
        probe.record_weight_sync(2.4, {"engine-0": 1.9, "engine-1": 2.3})
        probe.record_event_cache(hits=98, misses=2)
        probe.record_plan("Planner", seconds=1.2)
        probe.record_plan("Planner", seconds=0.2, failure="insufficient_storage")
    """
    run_script(code, tmp_path / "stats")
    (hung().write(tmp_path / "dumps") / "rank_7").write_bytes(b"\x80\x02}q")
    os.utime(tmp_path / "dumps" / "rank_7", (0, 0))  # so that it cannot be still being written
    with serve(tmp_path, "--training-job", "llama") as exporter:
        page = visit(url(exporter))
        for title, texts in {
            "Weight sync": ("2.4 s", "engine-1"),
            "CUDA event cache": ("98.0%", "2 missed of 100"),
            "Planner": ("1 of 2", "insufficient_storage"),
        }.items():
            for text in texts:
                expect(page.locator(".glances section", has_text=title)).to_contain_text(text)
        expect(page.locator("#refused td")).to_have_text(["rank_7", "truncated", "the pickle stops after 4 bytes"])


def test_whatever_a_dump_or_a_link_says_is_shown_as_text(tmp_path, visit):
    markup = "\"'><img src=x onerror=alert(1)>"
    story = Story(3, **{markup: [range(3)]}).run()
    story.call(markup, markup, by=[0, 1], finished=False, dtype=markup)
    story.call("all_reduce", markup, by=[2], finished=False, dtype=markup)
    dumps = story.dumps()
    for document, _ in dumps.values():
        document["entries"][-1]["frames"] = [{"name": markup, "filename": f"</script>{markup}", "line": 1}]
    folder = write_dumps(tmp_path / "dumps" / markup, dumps)
    (folder / f"{markup}rank_9").write_bytes(b"\x80\x02c<b>\n<i>\n.")
    with serve(tmp_path) as exporter:
        page = visit(url(exporter))
        for part in ("#verdict-1", "#waits-1", ".sides", "#timeline-1", "#stacks-1", "#lag-1", "#groups-1", "#refused"):
            expect(page.locator(part)).to_contain_text(markup)
        assert page.locator("img, i").count() == 0
        page = visit(url(exporter, "?training_job=<img src=x>&rank=<i>"))
        expect(page.locator("#lost")).to_contain_text("<img src=x>")
        page.locator("#jobs a").click()
        expect(page.locator("h1")).to_have_text("Rank 2 holds up the job")


CONTRASTS = """() => {
    const light = (colour) => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (e) => {
        const colour = getComputedStyle(e).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : colour;
    };
    const texts = [...document.querySelectorAll("main *")].filter((e) => !e.children.length && e.textContent.trim());
    const ratios = texts.map((e) => light(getComputedStyle(e).color) / light(behind(e)));
    return [light(behind(document.body)), Math.min(...ratios.map((r) => Math.max(r, 1 / r)))];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_saved_page_stands_alone_and_is_legible_in(scheme, tmp_path, visit):
    hung().write(tmp_path / "dumps" / "first")
    hung(absent=1).write(tmp_path / "dumps" / "second", without=[1])
    done = subprocess.run([*COMMAND, "analyze", tmp_path / "dumps", "--html", tmp_path / "page.html"], check=False)
    assert done.returncode == 1
    page = visit((tmp_path / "page.html").as_uri(), color_scheme=scheme, offline=True)
    expect(page.locator("h1")).to_have_text(["Rank 2 holds up the job", "No proven culprit; check rank 1"])
    page.locator("#collectives-1 summary").click()
    page.locator("#collectives-1-filter").fill("unfinished all_reduce")
    expect(page.locator("#collectives-1 tbody tr:visible")).to_have_count(1)
    brightness, contrast = page.evaluate(CONTRASTS)
    assert (brightness > 0.5) == (scheme == "light")
    assert contrast >= 4.5
