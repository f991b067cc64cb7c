"""Renders the main page as one self-contained document, served or saved. Jinja escapes all that it is given."""

import base64
import functools
import hashlib
import time
from collections import Counter
from importlib import resources

import jinja2

from fr_exporter import __version__
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.report import grammar, headline, incident, rank_ranges, roles, speed, speed_charts, summary_cards
from fr_exporter.report.sections import sections
from fr_exporter.report.summary import summary
from fr_exporter.web import markup
from fr_exporter.web.query import Query, link, rank_number

MAX_DETAILED_JOBS = 64  # further jobs have their verdict alone
_SCRIPTS = ("morph.js", "filter.js", "arrows.js", "refresh.js", "ranks.js")


def served_page(snapshot: Snapshot, query: Query, *, ready: bool = True) -> str:
    """The list of jobs, and the report on the one that was asked for or else on the most urgent."""
    jobs = headline.by_urgency(snapshot.jobs)
    query = query.narrowed(jobs)
    job = query.choose(jobs)
    found = job or (query.training_job in snapshot.records and not query.world)
    name = "/".join(filter(None, (query.namespace, query.training_job)))
    return _render(
        snapshot,
        jobs,
        [job] if job else [],
        query,
        served=True,
        lost="" if found else f"{name} {query.world}".strip(),
        ready=ready,
        stuck=[other for other in jobs if other is not job and _needs_a_look(other, job)],
        newer=job and _newer_run(job, jobs),
    )


def has_gone(snapshot: Snapshot, query: Query) -> bool:
    """A link asks for a job that is no longer in sight. A page that refreshes itself stays where it is."""
    return bool(query.training_job and not query.reading) and query.choose(snapshot.jobs) is None


def saved_page(snapshot: Snapshot) -> str:
    jobs = headline.by_urgency(snapshot.jobs)
    return _render(snapshot, jobs, jobs, Query(), served=False, lost="", ready=True, stuck=[], newer=None)


def _needs_a_look(other: WorldStatus, told: WorldStatus | None) -> bool:
    """Whether to flag another stuck job. Dumps stay hung for ever, so they are no news to a reader of another hang."""
    return headline.is_stuck(other) and (other.live or not (told and headline.is_stuck(told)))


def _newer_run(job: WorldStatus, jobs: list[WorldStatus]) -> WorldStatus | None:
    runs = (other for other in jobs if (other.name, other.namespace) == (job.name, job.namespace) and other.live)
    going = (other for other in runs if not grammar.have_ended(other.verdict))
    return next(going, None) if grammar.have_ended(job.verdict) else None


def _render(
    snapshot: Snapshot, jobs: list[WorldStatus], told: list[WorldStatus], query: Query, **values: object
) -> str:
    return template("page.html").render(
        snapshot=snapshot,
        jobs=jobs,
        states=Counter(map(_listed_state, jobs)),
        told=told,
        most_told=MAX_DETAILED_JOBS,
        query=query,
        without_ranks=sorted(snapshot.records.keys() - {job.name for job in jobs}),
        now=time.time(),
        **values,
    )


def _listed_state(job: WorldStatus) -> str:
    """In a list of jobs, the state of one that has ended would pass for a hang that goes on."""
    return "ended" if job.live and grammar.have_ended(job.verdict) else _state(job)


def _state(job: WorldStatus) -> str:
    """Slowness is no state, but a slow job must not look well."""
    return "slow" if speed.is_slow(job) else job.verdict.state.value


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
    style = "".join((static / name).read_text("utf-8") for name in ("page.css", "speed.css"))
    script = "".join((static / name).read_text("utf-8") for name in _SCRIPTS)
    environment.globals |= {
        "style": style,
        "script": script,
        # Should some text ever escape the escaping, the browser would still run and fetch nothing of it.
        "policy": f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'self'",
        "version": __version__,
        "Roles": roles.Roles,
        "Links": markup.Links,
        "advice": headline.advice,
        "alert_name": headline.alert_name,
        "listed_state": _listed_state,
        "circumstances": headline.circumstances,
        "summary_cards": summary_cards.summary_cards,
        "headline": headline.headline,
        "sections": sections,
        "speed_charts": speed_charts,
        "speed_words": speed,
        "state_of": _state,
        "summary": summary,
        "words": incident,
    }
    environment.filters |= {
        "counted": grammar.counted,
        "fold": rank_ranges.fold,
        "link": link,
        "named": rank_ranges.named,
        "packed": markup.packed,
        "past": grammar.past,
        "rank_number": rank_number,
        "utc": lambda at: time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(at)),
    }
    return environment


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
