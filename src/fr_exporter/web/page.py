"""The page: one self-contained document, whether served or saved. Jinja escapes everything that it is given."""

import base64
import functools
import hashlib
import time
from importlib import resources
from typing import NamedTuple
from urllib.parse import parse_qs, urlencode

import jinja2

from fr_exporter import __version__
from fr_exporter.model.snapshot import Job, Snapshot
from fr_exporter.model.text import clean
from fr_exporter.story import (
    cast,
    chain,
    folding,
    glances,
    headline,
    incident,
    lag_map,
    sides,
    stacks,
    tables,
    timeline,
)
from fr_exporter.story.summary import summary
from fr_exporter.web.diagram import diagram

MAX_SAVED_STORIES = 8


class Query(NamedTuple):
    """The names are the metrics' labels, so that an alert can link here."""

    training_job: str = ""
    world: str = ""
    rank: int | None = None
    namespace: str = ""

    def matches(self, job: Job) -> bool:
        """Prometheus gives every job a namespace, also where the exporter knows of none."""
        in_namespace = not job.namespace or self.namespace in ("", job.namespace)
        return in_namespace and self.training_job in ("", job.name) and self.world in ("", job.label)

    @classmethod
    def parse(cls, text: str) -> "Query":
        values = {name: found[0] for name, found in parse_qs(text).items()}
        rank = values.get("rank", "").strip()
        number = int(rank) if rank.isdecimal() and len(rank) < 10 else None
        name, world, namespace = (clean(values.get(key, "")) for key in ("training_job", "world", "namespace"))
        return cls(name, world, number, namespace)


def served_page(snapshot: Snapshot, query: Query, *, ready: bool = True) -> str:
    """Every job's state, and the story of the one asked for, or else of the most urgent."""
    jobs = headline.by_urgency(snapshot.jobs)
    matching = [job for job in jobs if query.matches(job)]
    found = matching or (query.training_job in snapshot.records and not query.world)
    lost = "" if found else f"{query.training_job} {query.world}".strip()
    return _render(snapshot, matching[:1], query.rank, served=True, lost=lost, ready=ready)


def saved_page(snapshot: Snapshot) -> str:
    return _render(snapshot, headline.by_urgency(snapshot.jobs)[:MAX_SAVED_STORIES], None, served=False, ready=True)


def _render(snapshot: Snapshot, told: list[Job], focus: int | None, **flags: object) -> str:
    named = {job.name for job in snapshot.jobs}
    return template("page.html").render(
        snapshot=snapshot,
        jobs=headline.by_urgency(snapshot.jobs),
        told=told,
        focus=focus,
        without_ranks=sorted(snapshot.records.keys() - named),
        now=time.time(),
        **flags,
    )


def template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fr_exporter.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    static = resources.files("fr_exporter.web") / "static"
    style, script = ((static / name).read_text("utf-8") for name in ("page.css", "page.js"))
    environment.globals |= {
        "style": style,
        "script": script,
        # Should some text ever escape the escaping, the browser would still run and fetch nothing of it.
        "policy": f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'self'",
        "version": __version__,
        "Cast": cast.Cast,
        "advice": headline.advice,
        "circumstances": headline.circumstances,
        "comparisons": sides.comparisons,
        "diagram": lambda of: diagram(chain.chain(of)),
        "glances": glances.glances,
        "headline": headline.headline,
        "lag_map": lag_map.lag_map,
        "stacks": stacks.stacks,
        "summary": summary,
        "tables": tables.tables,
        "timelines": timeline.timelines,
        "words": incident,
    }
    environment.filters |= {
        "counted": cast.counted,
        "fold": folding.fold,
        "named": folding.named,
        "link": lambda job: (
            "?"
            + urlencode(
                {"training_job": job.name, "world": job.label} | ({"namespace": job.namespace} if job.namespace else {})
            )
        ),
        "utc": lambda at: time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(at)),
    }
    return environment


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
