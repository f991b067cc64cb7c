"""Tells from their paths whether two log files can be of one job."""

import re
from typing import NamedTuple

from fr_exporter.recorder.compression import SUFFIX

_JOB_ID = re.compile(r"(?<![a-z])(?:slurm|job(?:_?id)?)[-_=.]?([0-9]{2,}(?:_[0-9]+(?![0-9]))?)|\.[oe]([0-9]{3,})$")
_ATTEMPT = re.compile(r"(?:attempt|restart)[_-]?([0-9]+)")
_EXTENSIONS = re.compile(rf"(\.(log|out|err|txt|stdout|stderr|jsonl?|ndjson|csv))+{SUFFIX}$")
_PART = re.compile(  # names one rank's, host's or launcher's share of a job's output
    r"worker-[0-9a-f]{20,}[-0-9a-f]*|(?<![a-z])ip(?:-[0-9]+){4}|(?<![^/])[0-9]{1,3}(?![^/])"
    r"|(?<![a-z])(?:(?:local_?)?rank|node|host|worker(?:log)?|gpu|pod|task|pid|master|launcher|agent|driver|head|torchrun)"
    r"(?:[-_=.]?[0-9]+|[-_][a-z](?![a-z0-9])|(?![a-z]))|(?<![a-z])[nr][0-9]+"
)
_SAYS_NOTHING = frozenset(("log", "logs", "out", "output", "err", "error", "stdout", "stderr", "job", "slurm"))


class LogOrigin(NamedTuple):
    job_id: str  # the scheduler's, where the path has it
    attempt: str  # as in torchrun's log folders
    words: frozenset[str]  # of the path, without those that differ within a job
    is_part: bool

    def may_share_a_job(self, other: "LogOrigin") -> bool:
        """By names alone. The path of one rank's file often says less, or more, than that of the job's log."""
        if self.job_id and other.job_id:
            return self.job_id == other.job_id
        nested = self.words <= other.words or other.words <= self.words
        return self.words == other.words or (nested and self.is_part != other.is_part)


def origin_of(path: str) -> LogOrigin:
    path = _EXTENSIONS.sub("", path.lower())
    ids, attempts = _JOB_ID.findall("/".join(path.split("/")[-2:])), _ATTEMPT.findall(path)
    words = frozenset(re.findall(r"[a-z]+|[0-9]+(?:[-_:.][0-9]+)*", _PART.sub(" ", _ATTEMPT.sub(" ", path))))
    is_part = bool(_PART.search("/".join(path.split("/")[-2:])))
    return LogOrigin("".join(ids[-1]) if ids else "", attempts[-1] if attempts else "", words - _SAYS_NOTHING, is_part)


def shared_stem(paths: set[str]) -> str:
    """The path that they have in common without their extensions and their ranks' or hosts' names. Empty if none."""
    stems = {_EXTENSIONS.sub("", path) for path in paths}
    if len(stems) > 1:
        stems = {
            f"{folder}/{_PART.sub('', name).strip('-_.')}" for folder, _, name in (s.rpartition("/") for s in stems)
        }
    return stems.pop().rstrip("/") if len(stems) == 1 else ""
