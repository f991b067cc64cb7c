"""Adds the note that the first rank to time out in a log was only waiting, where the verdict agrees."""

from dataclasses import replace

from fr_exporter.model.snapshot import WorldStatus


def with_first_victim(job: WorldStatus) -> WorldStatus:
    """A rank whose GPU is behind, or that called something else, can time out first too, and is then no victim."""
    first = job.world.log.first_to_time_out if job.world.log else None
    if first not in job.verdict.waiting:
        return job
    note = (
        f"Rank {first} timed out first, which only shows that it waited. The first rank to time out is a victim, even "
        'where torchrun lists it as the "Root Cause".'
    )
    return replace(job, world=replace(job.world, notes=(*job.world.notes, note)))
