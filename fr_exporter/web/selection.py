"""Parses which incidents a request asks for."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import parse_qs

from fr_exporter.model.incident import Incident
from fr_exporter.model.text import clean


class Selection(NamedTuple):
    """A filter on incidents. The names are the metrics' labels, so that an alert can link here."""

    id: str = ""
    training_job: str = ""
    world: str = ""
    namespace: str = ""
    node: str = ""
    where: str = ""

    @classmethod
    def parse(cls, query: str) -> "Selection":
        values = parse_qs(query)
        return cls(*(clean(values.get(name, [""])[0], 512) for name in cls._fields))

    def of(self, incidents: Iterable[Incident]) -> list[Incident]:
        return [incident for incident in incidents if self._matches(incident)]

    def _matches(self, incident: Incident) -> bool:
        """Whether the incident matches. Prometheus gives every job a namespace, also where the exporter knows of
        none."""
        return (
            self.id in ("", incident.id)
            and self.training_job in ("", incident.job)
            and self.world in ("", incident.world)
            and (not incident.namespace or self.namespace in ("", incident.namespace))
            and self.node in ("", *incident.nodes)
            and self.where in ("", *(culprit.where for culprit in incident.culprits))
        )
