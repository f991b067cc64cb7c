"""What a reader does on the page, and what must then hold, whichever exporter serves it."""

from playwright.sync_api import expect

PHONE = {"width": 390, "height": 800}


def url(exporter, query=""):
    return f"http://{exporter.address}/{query}"


def refreshed(page):
    """At once, where the page's own timer would take two seconds."""
    page.evaluate("refreshNow()")


def look_up(page, text):
    page.get_by_label("Find a rank").first.fill(text)
    page.keyboard.press("Enter")


def shown_rows(page, table="members-1"):
    return page.locator(f"#{table} tbody tr:visible")


def steps(page, lane):
    """The texts of one lane of the first timeline."""
    return [text.strip() for text in page.locator(".timeline").first.locator(f"{lane} .step").all_text_contents()]


def a_wrong_rank_is_refused_and_nothing_closes(page, size):
    members = page.locator("#members-1")
    if members.get_attribute("open") is None:
        members.locator("summary").click()
    for text in (str(size), "1oo1"):
        look_up(page, text)
        expect(page.locator(".no-such")).to_have_text(f"No such rank: {text}. This job has ranks 0 to {size - 1}.")
        expect(members).to_have_attribute("open", "")


_ARROWS = """() => Array.from(document.querySelectorAll(".arrow"), ({ dataset, children: [line] }) => {
    const gap = (index, length) => {
        const { x, y } = line.getPointAtLength(length).matrixTransform(line.getScreenCTM());
        const box = document.querySelector(`[data-node="${index}"]`).getBoundingClientRect();
        return Math.max(box.left - x, x - box.right, box.top - y, y - box.bottom);
    };
    const { left, right } = line.getBoundingClientRect();
    return left >= 0 && right <= innerWidth && Math.abs(gap(dataset.from, 0)) < 5
        && Math.abs(gap(dataset.to, line.getTotalLength())) < 5;
})"""
_CUT = """() => Array.from(document.querySelectorAll(".node, .node *, .jobs .name, h1, .sentence, html"))
    .filter((e) => !e.matches(".in-words") && (e.scrollWidth > e.clientWidth + 1 && e.clientWidth
        || e.getBoundingClientRect().right > innerWidth))
    .map((e) => e.textContent)"""


def it_reads_at_each_width(page):
    """Nothing is cut off, and each arrow is on the screen and joins its two boxes."""
    for size in (PHONE, page.viewport_size):
        page.set_viewport_size(size)
        page.evaluate("new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
        assert page.evaluate(_CUT) == []
        assert set(page.evaluate(_ARROWS)) == {True}
