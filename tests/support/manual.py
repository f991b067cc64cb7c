"""Reading the manual's pages."""

import re
import socket
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.support.rig import ROOT

DOCS = ROOT / "docs"
_VARYING = {
    rf"(?<= )({re.escape(socket.gethostname())}|gpu-017)(?= )": "HOST",
    r"\d{4}-\d\d-\d\d \d\d:\d\d": "DATE",
    r"\b\d+ (GPU-)?(s|min)\b": "DURATION",
    r"\b[0-9a-f]{8,10}\b": "ID",
    r"#\d+": "#NUMBER",
    r"__init__\.py:\d+": "A LIBRARY'S LINE",
}


@dataclass(frozen=True)
class Block:
    section: str
    language: str
    text: str


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(page):
    """The fenced blocks, each with the heading that it stands under."""
    found, section, tokens = [], "", parse(page)
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            section = tokens[index + 1].content
        elif token.type == "fence":
            found.append(Block(section, token.info, token.content))
    return found


def neutral(output):
    """Without what differs from one run to the next, and without the line breaks that a page adds."""
    text = " ".join(output.split())
    for pattern, replacement in _VARYING.items():
        text = re.sub(pattern, replacement, text)
    return text
