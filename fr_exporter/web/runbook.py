"""Renders the alerts' runbooks as a page, so that an alert's `runbook_url` opens wherever the exporter does."""

import functools
import html
import itertools
import re
from importlib.resources import files
from urllib.parse import urlencode

from markdown_it import MarkdownIt

from fr_exporter.web.query import Query

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Runbooks of fr-exporter</title>
<style>
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 50rem; margin: 2rem auto; padding: 0 1rem }
th, td { text-align: left; vertical-align: top; padding: .25rem .5rem }
pre { overflow-x: auto }
nav { position: sticky; top: 0; padding: .5rem 0; background: Canvas }
[id] { scroll-margin-top: 3rem }
:target { text-decoration: underline }
</style>
"""
_LINK_TO_A_FILE = re.compile(r"\[([^\]]+)\]\((?!#|https?:)[^)]+\)")  # the other pages are not served


def runbook_page(query: Query) -> bytes:
    """With a link to the job that the reader came from, or else to the most urgent."""
    labels = {name: value for name in ("training_job", "world", "namespace") if (value := getattr(query, name))}
    link = f'<a href="./?{html.escape(urlencode(labels))}">{html.escape(query.training_job or "The jobs")}, live</a>'
    return f"{_HEAD}<nav>{link}</nav>{_body()}".encode(errors="replace")


@functools.cache
def _body() -> str:
    text = (files("fr_exporter") / "shipped" / "alerts.md").read_text(encoding="utf-8")
    markdown = MarkdownIt("js-default")
    tokens = markdown.parse(_LINK_TO_A_FILE.sub(r"\1", text))
    for token, following in itertools.pairwise(tokens):
        if token.type == "heading_open":
            token.attrSet("id", re.sub(r"[^\w-]", "", following.content.lower().replace(" ", "-")))
    body: str = markdown.renderer.render(tokens, markdown.options, {})
    return body
