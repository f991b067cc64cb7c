"""Decides which weight syncs have run for too long."""

from collections.abc import Iterable

from fr_exporter.analysis.policy import Policy
from fr_exporter.model.records import SyncStatus


def stuck_syncs(statuses: Iterable[SyncStatus], policy: Policy, now: float) -> tuple[SyncStatus, ...]:
    """Those that have taken as long as a hang may, and several times as long as the one before. One for each job."""
    stuck = [
        (own.running.since, own)
        for own in statuses
        if own.running
        and now - own.running.since >= max(policy.page_after, policy.known_pause_factor * own.last_seconds)
    ]
    oldest = {(own.job, own.namespace): own for _, own in sorted(stuck, key=lambda item: -item[0])}
    return tuple(oldest.values())
