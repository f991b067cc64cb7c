"""Tells whether a rank is in an evaluation that the ranks that wait for it take no part in."""

import functools
import re
from collections.abc import Iterable
from itertools import islice

from fr_exporter.model.rank import Rank
from fr_exporter.model.trace import Frame

_COMPARED = 64  # of the ranks that wait

# Each pattern is matched against "FILE FUNCTION".
_EVALUATION = re.compile(
    r"/transformers/trainer\w*\.py (evaluate|predict)$"
    r"|lightning(/pytorch)?/loops/(evaluation|prediction)_loop\.py run$"
    r"|/torchtitan/components/validat(e|or)\.py validate$|/lm_eval/evaluator\.py "
    r"| on_(evaluate|predict|(validation|test)_(epoch_)?(start|end))$"  # Trainer's and Lightning's hooks
)
# Reinforcement learning generates in every step, so this counts only in a hook that runs between steps.
_GENERATING = re.compile(r"/transformers/generation/utils\.py generate$")
_BETWEEN_STEPS = re.compile(r" on_(step|epoch|train_epoch|train_batch|train)_(begin|start|end)$| on_log$")


def evaluates_alone(rank: Rank, waiting: Iterable[Rank]) -> bool:
    """One that falls behind in an evaluation that all ranks run is as likely to hang as anywhere else."""
    if not (own := _evaluations(rank.stack)):
        return False
    others = [_evaluations(other.stack) for other in islice(waiting, _COMPARED) if other.stack]
    return bool(others and own.difference(*others))


@functools.lru_cache(maxsize=256)  # thousands of ranks have a few stacks between them
def _evaluations(stack: tuple[Frame, ...]) -> frozenset[str]:
    places = [f"{frame.file} {frame.function}" for frame in stack]
    generating = filter(_GENERATING.search, places) if any(map(_BETWEEN_STEPS.search, places)) else ()
    return frozenset(place.rpartition("/")[2] for place in (*filter(_EVALUATION.search, places), *generating))
