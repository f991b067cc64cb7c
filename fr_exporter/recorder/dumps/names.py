"""Reads the names of dumps and logs. A dump holds no rank, so its name has to."""

import os
import re
from dataclasses import dataclass

from fr_exporter.recorder.compression import SUFFIX

ARCHIVE_NAME = re.compile(rf"\.(tar{SUFFIX}|tgz|tbz2?|txz|tzst|zip)$", re.IGNORECASE)
_COMPRESSED = re.compile(rf"{SUFFIX}$", re.IGNORECASE)
_EXTENSION = re.compile(r"(\.(pkl|pickle|json|bin|dump|trace|fr))+$", re.IGNORECASE)
# PyTorch appends the rank to whatever it is given: to `trace_rank_3.log` too.
_AFTER_AN_EXTENSION = re.compile(
    r"(.*\.(?:log|txt|out|pkl|pickle|json|bin|dump|trace|fr)[_-]?)([0-9]{1,9})", re.IGNORECASE
)
_LOG = re.compile(
    rf"(^(std(out|err)|(worker)?log|slurm)([^a-z].*)?|\.(log|out|err|txt|std(out|err)|[oe][0-9]+)([._-][0-9-]+)?){SUFFIX}$",
    re.IGNORECASE,
)
_EXPORT = re.compile(rf"\.(jsonl?|ndjson|csv){SUFFIX}$", re.IGNORECASE)
# In `rank5_gpu1` the last number is no rank; in `trace_rank_4711_5`, with a job id in the prefix, it is.
_NOT_GLOBAL = "".join(f"(?<!{word})(?<!{word}[_-])" for word in ("local", "node", "group", "machine"))
_NAMED_RANK = re.compile(rf"{_NOT_GLOBAL}rank[_=-]?([0-9]+)(?=$|[_.-]?[a-z])", re.IGNORECASE)
_APPENDED = re.compile(r"(?:rank|trace|dump)[_-]?([0-9]{1,6})$", re.IGNORECASE)  # even to `rank0_trace_`
_STAMPED_RANK = re.compile(r"rank[_=-]?([0-9]{1,7})[_.-][0-9]{8}", re.IGNORECASE)  # a date or time follows
_LAST_NUMBER = re.compile(r"([0-9]+)$")
_OTHER_EXTENSION = re.compile(r"\.[a-z][a-z0-9]*(\.[0-9]+)?$|~$", re.IGNORECASE)
_TELLING = re.compile(r"rank|trace|dump|flight|^$", re.IGNORECASE)
_RANK_FOLDER = re.compile(r"rank[_=-]?([0-9]+)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class DumpName:
    folder: str  # below the dump directory
    prefix: str  # what the files of one job share
    rank: int
    telling: bool  # the name alone says that it is meant as a dump
    digits: str = ""  # as written, where they end the name: a prefix's own may run into the rank's


@dataclass(frozen=True)
class Naming:
    prefix: str = ""
    pattern: re.Pattern[str] | None = None  # searched in the path below the dump directory; has a group `rank`

    def parse(self, relative: str) -> DumpName | None:
        """None for a file that is not named like a dump."""
        folder, _, name = relative.rpartition("/")
        if self.pattern:
            match = self.pattern.search(relative)
            if not match or not re.fullmatch("[0-9]{1,9}", match["rank"] or ""):
                return None
            return DumpName(relative[: match.start("rank")].rpartition("/")[0], "", int(match["rank"]), True)
        name = _COMPRESSED.sub("", name, count=1)
        stem = _EXTENSION.sub("", name)
        if self.prefix:
            digits = stem.removeprefix(self.prefix)
            matches = stem.startswith(self.prefix) and re.fullmatch("[0-9]{1,9}", digits)
            return DumpName(folder, self.prefix, int(digits), True) if matches else None
        if name.startswith("."):
            return None
        if (match := _AFTER_AN_EXTENSION.fullmatch(stem)) and _TELLING.search(match[1]):
            # The files of one job must share a prefix. Rotated logs have such names too, so none is telling.
            prefix = _NAMED_RANK.sub(lambda own: "rank" if own[1] == match[2] else own[0], match[1])
            return DumpName(folder, prefix, int(match[2]), False)
        if stem == name and _OTHER_EXTENSION.search(name):
            return None
        appended = _APPENDED.search(name)  # scripts, whose last number may be a step's, add an extension
        if match := appended or _NAMED_RANK.search(stem) or _STAMPED_RANK.search(stem) or _LAST_NUMBER.search(stem):
            prefix, digits = stem[: match.start(1)], match[1] if match.end() == len(stem) else ""
            return DumpName(folder, prefix, int(match[1]), bool(_TELLING.search(prefix)), digits)
        above, _, parent = folder.rpartition("/")
        if match := _RANK_FOLDER.fullmatch(parent):  # TORCH_FR_DUMP_DYNAMIC_FILE_NAME: `rank_5/trace`
            return DumpName(above, stem, int(match[1]), bool(_TELLING.search(stem)))
        return None


def is_named_like_a_log(path: str) -> bool:
    return bool(_LOG.search(path.rpartition("/")[2]))


def is_named_like_an_export(path: str) -> bool:
    """A log collector saves such files, and so does much else: only the content tells."""
    return bool(_EXPORT.search(path))


def rank_of_log(path: str) -> int | None:
    """Only where the name says that it is one. torchrun's own log folders are numbered by local rank."""
    match = _NAMED_RANK.search(path.rpartition("/")[2]) or _RANK_FOLDER.fullmatch(
        os.path.basename(os.path.dirname(path))
    )
    return int(match[1]) if match and len(match[1]) < 7 else None
