"""Gives each attempt in the logs to the world whose dumps show the same hang, or else a world of its own."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from fr_exporter.feeds.dumps.intake import STANDARD_INPUT
from fr_exporter.feeds.dumps.job_names import job_name
from fr_exporter.feeds.feed import DEFAULT_NAME
from fr_exporter.feeds.settings import Settings
from fr_exporter.model.observation import Observation
from fr_exporter.model.source import Source
from fr_exporter.model.text import clean
from fr_exporter.model.world import World
from fr_exporter.recorder.logs.attempts import Attempt
from fr_exporter.recorder.logs.beside_dumps import agrees, may_have_hung, with_log, with_waiters
from fr_exporter.recorder.logs.merging import merge
from fr_exporter.recorder.logs.origin import shared_stem
from fr_exporter.recorder.logs.ranks import world_of


def with_logs(
    dumped: Sequence[Observation], pieces: Sequence[Attempt], settings: Settings, unasked: Collection[str]
) -> tuple[Observation, ...]:
    """`unasked` are the logs that merely lay in a folder. Beside dumps, those add a world only where it hung,
    and otherwise only their exceptions."""
    attempts = merge(pieces, always=settings.folders == "join")[-settings.max_jobs :]
    observations, free = list(dumped), set(range(len(dumped)))
    folders = [os.path.dirname(path) for piece in pieces for path in piece.paths if path != STANDARD_INPUT]
    top = os.path.commonpath(folders) if folders else "/"
    names = [settings.training_job or name for name in _names(attempts, top)]
    alone: list[tuple[int, Attempt, World]] = []
    for number, attempt in reversed(list(enumerate(attempts))):  # a later attempt overwrites an earlier one's dumps
        world = world_of(attempt, settings.stall_after, settings.world_size, top)
        world = replace(world, log=world.log and world.log._replace(newer_failures=len(attempts) - 1 - number))
        same = [index for index in sorted(free) if agrees(dumped[index].world, world, settings.stall_after)]
        if same:
            index = max(same, key=lambda index: _nearness(dumped[index], attempt))
            free.remove(index)
            world = replace(world, notes=(f"The log {_shown(attempt)} shows the same hang.", *world.notes))
            observations[index] = replace(dumped[index], world=with_log(observations[index].world, world))
            continue
        hung = [n for n in sorted(free) if may_have_hung(dumped[n].world, settings.stall_after)]
        asked = any(path not in unasked for path in attempt.paths) and not (hung and attempt.gave_up)
        if attempt.hung or asked or (attempt.stuck and not hung) or not dumped:
            alone.append((number, attempt, world))
        elif world.notes and hung:
            index = max(hung, key=lambda index: _nearness(dumped[index], attempt))
            lead = f"The log {_shown(attempt)} lies beside these dumps, and may be of the same run."
            noted = replace(
                with_waiters(dumped[index].world, world), notes=(*dumped[index].world.notes, lead, *world.notes)
            )
            observations[index] = replace(dumped[index], world=noted)
    for number, attempt, world in reversed(alone):
        name = names[number]
        label = f"attempt-{names[: number + 1].count(name)}" if names.count(name) > 1 else DEFAULT_NAME
        if any(other.key[:2] == (name, label) for other in observations):
            label = f"{label}-log"
        if dumped:
            world = replace(world, notes=(f"No dumps here show what the log {_shown(attempt)} does.", *world.notes))
        if apart := _kept_apart(attempt, attempts):
            world = replace(world, notes=(*world.notes, apart))
        observations.append(Observation(name, label, Source.LOGS, world))
    return tuple(observations)


def _nearness(observation: Observation, attempt: Attempt) -> tuple[int, float]:
    shared = os.path.commonpath([observation.folder or "/", os.path.abspath(attempt.paths[0])])
    return len(shared), max(observation.written.values(), default=0.0)


def _names(attempts: Sequence[Attempt], top: str) -> list[str]:
    """Attempts of one job share a name. Jobs whose files have one name are told apart by their folders."""
    places = [_place(attempt) for attempt in attempts]
    names = [job_name(place, "") if place else "stdin" for place in places]
    jobs: dict[str, set[frozenset[str]]] = defaultdict(set)
    for name, attempt in zip(names, attempts, strict=True):
        jobs[name].add(frozenset.intersection(*(origin.words for origin in attempt.origins)))
    return [
        clean(os.path.relpath(place, top)) if len(jobs[name]) > 1 and place not in ("", top) else name
        for name, place in zip(names, places, strict=True)
    ]


def _place(attempt: Attempt) -> str:
    """What its files' paths have in common."""
    paths = set(attempt.paths) - {STANDARD_INPUT}
    return (shared_stem(paths) or os.path.commonpath(paths)) if paths else ""


def _kept_apart(attempt: Attempt, attempts: Sequence[Attempt]) -> str:
    """For an exception that has no time and no job id, whose file may after all be of a job that hung."""
    hung = [other for other in attempts if other.hung and other.paths[0] != attempt.paths[0]]
    if attempt.timed or attempt.hung or not (attempt.failed and hung) or any(own.job_id for own in attempt.origins):
        return ""
    return (
        f"Nothing shows that the log {_shown(attempt)} is of the same run as {_shown(hung[-1]).rstrip(',')}. "
        "If it is, give --folders join."
    )


def _shown(attempt: Attempt) -> str:
    first, more = attempt.paths[0], len(set(attempt.paths)) - 1
    name = "on standard input" if first == STANDARD_INPUT else clean(os.path.basename(first))
    return f"{name}, with {more} more," if more else name
