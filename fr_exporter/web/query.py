"""Parses which job and rank a request for the page asks for."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import parse_qs, urlencode

from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.text import clean


class Query(NamedTuple):
    """The page's query. The first names are the metrics' labels, so that alerts can link here. The last two are the
    script's."""

    training_job: str = ""
    world: str = ""
    namespace: str = ""
    rank: str = ""  # as it was typed
    reading: str = ""  # the link of the job that the page already shows
    rows: str = ""  # "all" while a filter is in use

    @classmethod
    def parse(cls, text: str) -> "Query":
        values = parse_qs(text.removeprefix("?"))
        return cls(*(clean(values.get(name, [""])[0], 4096) for name in cls._fields))

    def narrowed(self, jobs: Sequence[WorldStatus]) -> "Query":
        """Narrows the query to the job that is being read or its next run, so that no other job takes its place
        unasked."""
        if not self.reading or self.world:
            return self
        read = Query.parse(self.reading)._replace(rank=self.rank, rows=self.rows)
        if read.choose(jobs):
            return read
        read = read._replace(world="")
        return read if read.choose(jobs) or len(jobs) != 1 else self

    def choose(self, jobs: Sequence[WorldStatus]) -> WorldStatus | None:
        """The first job that matches. Prometheus gives every job a namespace, also where the exporter knows of none."""
        named = [job for job in jobs if self.training_job in ("", job.name) and self.world in ("", job.label)]
        exact = [job for job in named if job.namespace == self.namespace and (self.world or self.namespace)]
        return next(iter(exact or (job for job in named if not (job.namespace and self.namespace))), None)


def link(job: WorldStatus) -> str:
    labels = {"training_job": job.name, "world": job.label} | ({"namespace": job.namespace} if job.namespace else {})
    return f"?{urlencode(labels)}"


def rank_number(text: str | None) -> int | None:
    text = (text or "").strip().lower().removeprefix("rank").strip()
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None
