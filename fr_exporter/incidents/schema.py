"""The stored form of an incident, as JSON. A field may be added with a default, and none may be renamed or removed."""

import msgspec

from fr_exporter.model.incident import Incident


class StoredCulprit(msgspec.Struct):
    rank: int
    cause: str
    kind: str
    evidence: str = ""
    node: str = ""
    host: str = ""
    pod: str = ""
    gpu_uuid: str = ""
    function: str = ""
    file: str = ""
    line: int = 0
    error: str = ""
    library_call: str = ""


class StoredSlowdown(msgspec.Struct):
    step_seconds: float
    usual_step_seconds: float
    lost_seconds: float
    cause: str = "unknown"
    where: str = ""
    ranks: list[int] = []
    nodes: list[str] = []


class StoredIncident(msgspec.Struct):
    """Times are Unix times."""

    id: str
    job: str
    world: str
    namespace: str
    relayed: bool
    size: int
    began: float
    seen: float
    named: float | None = None
    paged: float | None = None
    ended: float | None = None
    outcome: str | None = None
    kind: str = "hang"
    summary: str = ""
    fragment: bool = False
    culprits: list[StoredCulprit] = []
    culprit_count: int = 0
    suspects: list[int] = []
    suspect_count: int = 0
    lines: list[str] = []
    done: list[str] = []
    slowdown: StoredSlowdown | None = None
    vanished_node: str = ""


def encode(incident: Incident) -> str:
    return msgspec.json.encode(msgspec.convert(msgspec.to_builtins(incident), StoredIncident)).decode()


def decode(record: str) -> Incident:
    """Raises msgspec.DecodeError, also for a cause or kind that only a later release knows."""
    return msgspec.convert(msgspec.to_builtins(msgspec.json.decode(record, type=StoredIncident)), Incident)
