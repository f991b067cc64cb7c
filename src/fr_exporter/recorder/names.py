"""A dump holds no rank: it is in the file's name."""

import re
from dataclasses import dataclass

_EXTENSION = re.compile(r"(\.(pkl|pickle|json|bin|dump|trace|fr))+$", re.IGNORECASE)
# In `rank5_gpu1` the last number is no rank; in `trace_rank_4711_5`, with a job id in the prefix, it is.
_NAMED_RANK = re.compile(r"(?<!local)(?<!local[_-])rank[_=-]?([0-9]+)(?=$|[_.-]?[a-z])", re.IGNORECASE)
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
        stem = _EXTENSION.sub("", name)
        if self.prefix:
            digits = stem.removeprefix(self.prefix)
            matches = stem.startswith(self.prefix) and re.fullmatch("[0-9]{1,9}", digits)
            return DumpName(folder, self.prefix, int(digits), True) if matches else None
        if name.startswith(".") or (stem == name and _OTHER_EXTENSION.search(name)):
            return None
        if match := _NAMED_RANK.search(stem) or _STAMPED_RANK.search(stem) or _LAST_NUMBER.search(stem):
            prefix = stem[: match.start(1)]
            return DumpName(folder, prefix, int(match[1]), bool(_TELLING.search(prefix)))
        above, _, parent = folder.rpartition("/")
        if match := _RANK_FOLDER.fullmatch(parent):  # TORCH_FR_DUMP_DYNAMIC_FILE_NAME: `rank_5/trace`
            return DumpName(above, stem, int(match[1]), bool(_TELLING.search(stem)))
        return None
