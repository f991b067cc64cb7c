"""What an attempt's log says besides positions: which rank went first, and the sentences that a reader needs."""

import math
import re
import signal

from fr_exporter.model.rank import Ending
from fr_exporter.model.trace import Frame
from fr_exporter.recorder.logs.attempts import Attempt
from fr_exporter.recorder.logs.lines import Error, Kind, Process

_OF_A_VICTIM = re.compile(
    r"Dist\w*Error|NCCL|gloo|CheckpointException|ray\.exceptions|^RuntimeError: (Socket Timeout|Connection|Broken pipe)"
    r"|KeyboardInterrupt|SystemExit|SIGTERM|signal: Terminated",
    re.IGNORECASE,
)
_IN_A_COLLECTIVE = re.compile(r"torch/distributed/(distributed_c10d|rendezvous)\.py$")
# A watchdog aborts its process, and a launcher stops the rest, so those two signals are the victims'.
_FATAL = {-signal.SIGKILL: "SIGKILL", -signal.SIGSEGV: "SIGSEGV", -signal.SIGBUS: "SIGBUS"}


def went_first(attempt: Attempt) -> dict[int, tuple[Ending, str]]:
    """Ranks that ended by themselves before anything timed out. A log's order does not rank them."""
    waited = {rank for rank, _ in attempt.timeouts}
    crashed = {
        error.rank: (Ending.CRASHED, error.text)
        for error in _came_first(attempt)
        if error.kind is Kind.UNCAUGHT and error.rank is not None
    }
    killed = _killed(attempt)
    rows = (row for row in attempt.exits.values() if row.process in killed)
    fallen = crashed or {row.rank: (Ending.VANISHED, _FATAL[row.process.status]) for row in rows}
    return {rank: how for rank, how in fallen.items() if rank not in waited}


def lost_a_peer(attempt: Attempt) -> set[int]:
    errors = (error for error, _ in attempt.errors.values() if error.kind is Kind.UNCAUGHT)
    return {error.rank for error in errors if error.rank is not None and _of_a_victim(error)}


def notes(attempt: Attempt, first_to_time_out: int | None) -> list[str]:
    sentences = []
    own = [error for error, _ in attempt.errors.values() if not _of_a_victim(error)]
    waited = {rank for rank, _ in attempt.timeouts if rank is not None}
    # A scheduler reports an out-of-memory kill only as the job ends, however early it was.
    causes = [*_came_first(attempt), *(error for error in own if error.kind is Kind.OUT_OF_MEMORY)]
    for error in _one_of_each_kind(causes)[:2]:
        lead = {
            Kind.UNCAUGHT: "This came first in the log, and is the likelier cause",
            Kind.OUT_OF_MEMORY: "A process was killed for lack of memory, which is the likelier cause",
            Kind.PRINTED: "This came earlier in the log; if it was not caught, it is the likelier cause",
        }
        sentences.append(f"{lead[error.kind]}: {_quote(error)}")
    if not causes:
        later = [error for error in own if error.rank not in waited]
        others = later or ([] if attempt.hung else [error for error, _ in attempt.errors.values()])
        sentences += [f"The log also has this: {_quote(error)}" for error in others[:1]]
    for local_rank, _, status in _killed(attempt)[:1]:
        hint = ", which is how the kernel ends a process when memory runs out" * (status == -signal.SIGKILL)
        sentences.append(f"Local rank {local_rank} of one host died of {_FATAL[status]}{hint}.")
    if first_to_time_out is not None:
        sentences.append(
            f"Rank {first_to_time_out} timed out first, which only shows that it waited. The first rank to time out "
            'is a victim, even where torchrun lists it as the "Root Cause".'
        )
    return sentences


def _killed(attempt: Attempt) -> list[Process]:
    failures = (own for own in attempt.failures.values() if _before_the_timeouts(attempt, own.at))
    return [own.process for own in failures if own.process.status in _FATAL]


def _came_first(attempt: Attempt) -> list[Error]:
    """A rank's own log cannot show that its launcher was stopping it, because another rank had been killed."""
    firsts = {failure.process for failure in attempt.failures.values()}
    stopped = {row.rank for row in attempt.exits.values() if row.process not in firsts} if _killed(attempt) else ()
    errors = (error for error, first in attempt.errors.values() if first)
    return [error for error in errors if error.rank not in stopped and not _of_a_victim(error)]


def _before_the_timeouts(attempt: Attempt, at: float | None) -> bool:
    return not attempt.hung or (at is not None and at < attempt.fired < math.inf)


def _one_of_each_kind(errors: list[Error]) -> list[Error]:
    """The first of each. What may have been caught is shown only where nothing surer is."""
    firsts = {error.kind: error for error in reversed(errors)}
    sure = [firsts[kind] for kind in (Kind.UNCAUGHT, Kind.OUT_OF_MEMORY) if kind in firsts]
    return sure or list(firsts.values())


def _of_a_victim(error: Error) -> bool:
    if error.kind is Kind.OUT_OF_MEMORY or "OutOfMemoryError" in error.text:
        return False
    return bool(_OF_A_VICTIM.search(error.text) or (error.frame and _IN_A_COLLECTIVE.search(error.frame[1])))


def _quote(error: Error) -> str:
    who = "" if error.rank is None else f"rank {error.rank} raised "
    return f"{who}{error.text}" + (f", in {Frame(*error.frame)}" if error.frame else "")
