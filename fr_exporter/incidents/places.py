"""Where an incident's culprits stood. A rank that resumes passes other lines before its peers are released."""

from collections.abc import Iterable, Mapping

from fr_exporter.incidents.triage import place_of
from fr_exporter.model.snapshot import Job
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Cause, Culprit

_LEFT_AFTER_SECONDS = 30.0


def places_now(job: Job, culprits: Iterable[Culprit]) -> dict[tuple[int, Cause], Frame]:
    ranks = job.world.ranks
    found = {(c.rank, c.cause): place_of(c, ranks[c.rank]) for c in culprits if c.rank in ranks}
    return {culprit: frame for culprit, frame in found.items() if frame}


class Places:
    """Follows the culprits of one incident. Each keeps its place until it has stayed away from it for a while."""

    def __init__(self) -> None:
        self._last_seen: dict[tuple[int, Cause], tuple[Frame, float]] = {}

    def settle(self, current: Mapping[tuple[int, Cause], Frame], now: float) -> dict[tuple[int, Cause], Frame]:
        for culprit, frame in current.items():
            kept, seen_at = self._last_seen.get(culprit, (frame, now))
            if frame == kept or now - seen_at >= _LEFT_AFTER_SECONDS:
                self._last_seen[culprit] = frame, now
        return {culprit: frame for culprit, (frame, _) in self._last_seen.items()}
