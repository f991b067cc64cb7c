"""Gives each attempt in the logs to the world whose dumps show the same hang, or else a world of its own."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from fr_exporter.feeds.dumps.intake import STANDARD_INPUT
from fr_exporter.feeds.dumps.job_names import job_name
from fr_exporter.feeds.feed import DEFAULT_NAME
from fr_exporter.feeds.settings import Settings
from fr_exporter.model.observation import Observation
from fr_exporter.model.text import clean
from fr_exporter.model.world import World
from fr_exporter.recorder.logs.attempts import Attempt, merge
from fr_exporter.recorder.logs.beside_dumps import agrees, may_have_hung, with_log
from fr_exporter.recorder.logs.ranks import world_of

_EXTENSIONS = re.compile(r"(\.[a-z][a-z0-9]*)+(\.[0-9]+)?$", re.IGNORECASE)


def with_logs(
    dumped: Sequence[Observation], pieces: Sequence[Attempt], settings: Settings, unasked: Collection[str]
) -> tuple[Observation, ...]:
    """`unasked` are the logs that merely lay in a folder. Beside dumps, those add a world only where it hung,
    and otherwise only their exceptions."""
    attempts = merge(pieces, always=settings.folders == "join")[-settings.max_jobs :]
    observations, free = list(dumped), set(range(len(dumped)))
    names = [settings.training_job or _name(attempt) for attempt in attempts]
    alone: list[tuple[int, Attempt, World]] = []
    for number, attempt in reversed(list(enumerate(attempts))):  # a later attempt overwrites an earlier one's dumps
        world = world_of(attempt, settings.stall_after, settings.world_size)
        same = [index for index in sorted(free) if agrees(dumped[index].world, world, settings.stall_after)]
        if same:
            index = max(same, key=lambda index: _nearness(dumped[index], attempt))
            free.remove(index)
            world = replace(world, notes=(f"The log {_shown(attempt)} shows the same hang.", *world.notes))
            observations[index] = replace(dumped[index], world=with_log(observations[index].world, world))
        elif attempt.hung or not dumped or any(path not in unasked for path in attempt.paths):
            alone.append((number, attempt, world))
        elif world.notes and (
            hung := [n for n in sorted(free) if may_have_hung(dumped[n].world, settings.stall_after)]
        ):
            index = max(hung, key=lambda index: _nearness(dumped[index], attempt))
            lead = f"The log {_shown(attempt)} lies beside these dumps, and may be of the same run."
            noted = replace(dumped[index].world, notes=(*dumped[index].world.notes, lead, *world.notes))
            observations[index] = replace(dumped[index], world=noted)
    for number, attempt, world in reversed(alone):
        name = names[number]
        label = f"attempt-{names[: number + 1].count(name)}" if names.count(name) > 1 else DEFAULT_NAME
        if any(other.key[:2] == (name, label) for other in observations):
            label = f"{label}-log"
        if dumped:
            world = replace(world, notes=(f"No dumps here show what the log {_shown(attempt)} does.", *world.notes))
        observations.append(Observation(name, label, "logs", world))
    return tuple(observations)


def _nearness(observation: Observation, attempt: Attempt) -> tuple[int, float]:
    shared = os.path.commonpath([observation.folder or "/", os.path.abspath(attempt.paths[0])])
    return len(shared), max(observation.written.values(), default=0.0)


def _name(attempt: Attempt) -> str:
    paths = set(attempt.paths) - {STANDARD_INPUT}
    if not paths:
        return "stdin"
    common = os.path.commonpath(paths)
    return job_name(_EXTENSIONS.sub("", common) if common in paths else common, "")


def _shown(attempt: Attempt) -> str:
    first, more = attempt.paths[0], len(set(attempt.paths)) - 1
    name = "on standard input" if first == STANDARD_INPUT else clean(os.path.basename(first))
    return f"{name}, with {more} more," if more else name
