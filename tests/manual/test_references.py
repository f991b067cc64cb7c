"""Whatever a page links to or names must exist."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from fr_exporter.cli.flags.parser import Parser
from fr_exporter.cli.main import COMMANDS, load
from fr_exporter.collectors import registry
from tests.support.manual import DOCS, parse
from tests.support.rig import ROOT

PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# A command of another program, up to the end of its line or its code span.
OTHER_PROGRAMS = re.compile(
    r"\b(docker|helm|kubectl|pip|py-spy|ray start|sbatch|srun|torchrun|make test) (\\\n|[^\n`|])*"
)
FLAGS_OF_OTHERS = {"--feature-gates", "--runtime-config", "--kube-version", "--build-arg", "--nonblocking"}


def links(page):
    children = (child for token in parse(page) for child in token.children or ())
    targets = (child.attrGet("href") or child.attrGet("src") for child in children)
    return [urlsplit(unquote(target)) for target in targets if target]


def anchors(page):
    """As GitHub makes them, except that a repeated heading gets no number."""
    tokens = parse(page)
    headings = (tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open")
    return [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


@pytest.fixture(scope="module")
def usage():
    """The help of every command, and the source of the scripts that the pages tell how to run."""
    helps = []
    for name in COMMANDS:
        parser = Parser()
        load(name).configure(parser)
        helps.append(parser.format_help() + " ".join(parser.variables))
    scripts = [*ROOT.glob("scripts/*.py"), *ROOT.glob("benchmarks/*.py")]
    return " ".join([*helps, "--version", *(script.read_text() for script in scripts)])


def flags(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z.-]*[a-z]", text))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    broken = []
    for link in links(page):
        target = page.parent / link.path if link.path else page
        if not link.scheme and not (target.exists() and (not link.fragment or link.fragment in anchors(target))):
            broken.append(link.geturl())
    assert broken == []


@each_page
def test_no_two_headings_share_an_anchor(page):
    assert [anchor for anchor, count in Counter(anchors(page)).items() if count > 1] == []


def test_the_pages_that_code_and_charts_name_exist():
    folders = ("fr_exporter", "deploy", "examples", "grafana", "rules", "scripts", "benchmarks")
    suffixes = {".py", ".yaml", ".yml", ".tpl", ".txt", ".json", ".sbatch", ".service"}
    files = (file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in suffixes)
    named = {found for file in files for found in re.findall(r"\bdocs/([\w-]+\.md)(?:#([\w-]+))?", file.read_text())}
    assert ("alerts.md", "collectivedesync") in named
    existing = {(page.name, anchor) for page in PAGES for anchor in ["", *anchors(page)]}
    assert named - existing == set()


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.path for link in links(ROOT / "README.md")}
    assert set(PAGES[1:]) - linked == set()


@each_page
def test_flags_exist(page, usage):
    assert flags(OTHER_PROGRAMS.sub("", page.read_text())) - flags(usage) - FLAGS_OF_OTHERS == set()


@each_page
def test_variables_exist(page, usage, source):
    named = re.findall(r"\bFR_EXPORTER_[A-Z_]*[A-Z]\b", page.read_text())
    assert {name for name in named if not re.search(rf"\b{name}\b", usage + source)} == set()


@pytest.fixture(scope="module")
def source():
    return " ".join(file.read_text() for file in (ROOT / "fr_exporter").rglob("*.py"))


@each_page
def test_metrics_exist(page):
    metrics = {metric.name for module in (*registry.COLLECTORS, registry) for metric in registry.declared(module)}
    recorded = set(re.findall(r"record: (\S+)", (ROOT / "deploy/prometheus/rules.yml").read_text()))
    named = set(re.findall(r"(?<![\w/.:])(?:\w+:)?fr_\w+(?::\w+)?(?![\w/*]|\.\w)", page.read_text()))
    assert named - metrics - recorded - {"fr_exporter", "fr_exporter_snapshot"} == set()
