"""docs/configuration.md agrees with the code."""

import re

from fr_exporter.cli.flags.parser import Parser
from fr_exporter.cli.main import COMMANDS, load
from scripts import configuration_page
from scripts.configuration_page import INTERNAL_VARIABLES, PAGE, PROBE_VARIABLES
from tests.support.rig import ROOT

VARIABLE = r"\bFR_EXPORTER_[A-Z_]*[A-Z]\b"


def test_the_page_is_current(monkeypatch):
    monkeypatch.setenv("FR_EXPORTER_STATS_DIR", "/of/this/shell")
    assert PAGE.read_text() == configuration_page.page(), "run python scripts/configuration_page.py"


def test_each_commands_section_has_every_flag_in_its_usage():
    sections = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## )", PAGE.read_text(), re.M | re.S))
    for name in COMMANDS:
        parser = Parser(add_help=False)
        load(name).configure(parser)
        parser.usage = None
        flags = set(re.findall(r"--[a-z.-]+", parser.format_usage()))
        assert flags - set(re.findall(r"`(--[a-z.-]+)", sections[name])) == set(), name


def test_every_variable_in_the_source_is_listed_and_none_that_has_gone():
    source = " ".join(file.read_text() for file in (ROOT / "fr_exporter").rglob("*.py"))
    read = set(re.findall(VARIABLE, source))
    unlisted = read - INTERNAL_VARIABLES - set(re.findall(VARIABLE, PAGE.read_text()))
    assert unlisted == set(), "add them to scripts/configuration_page.py"
    assert {*PROBE_VARIABLES, *INTERNAL_VARIABLES} - read == set()
