"""Finds the rank in a file name whose prefix ends in a number.

The number may be the job's, as in `trace_47110` and `trace_47111`, or the rank's own, as in `rank_00` and `rank_11`.
Such names show by numbers that are too high for ranks of their job.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from fr_exporter.feeds.dumps.scan import Family, Found
from fr_exporter.model.dump import Dump
from fr_exporter.recorder.refusal import Refused

_DOUBLED = "its own rank"


class AmbiguousRanks:
    def __init__(self, most_ranks: int) -> None:
        self._most_ranks = most_ranks
        self._sizes: dict[Family, int] = {}  # of the jobs that have such names; 0 until a dump has said

    def is_too_high(self, found: Found, dump: Dump | None) -> bool:
        too_high = dump.replica if dump else found.name.rank >= self._most_ranks
        return bool(too_high) and "quorum" not in found.root.path + found.relative  # torchft's are meant to be

    def ranks(self, files: Mapping[str, tuple[Found, Dump | None]]) -> dict[str, int | Refused]:
        """By path. One host's `471132` to `471139` may be ranks 2 to 9 or 32 to 39, so the other hosts decide."""
        odd = {found.family for found, dump in files.values() if self.is_too_high(found, dump)} | self._sizes.keys()
        prefixes = {prefix for _, _, prefix in odd}
        families: dict[Family, dict[str, Found]] = defaultdict(dict)
        sizes = dict(self._sizes)
        for path, (found, dump) in files.items() if odd else ():
            if found.name.digits and found.name.prefix in prefixes:
                families[found.family][path] = found
                if dump and dump.size and dump.recorder.states_members:
                    sizes[found.family] = dump.size
        self._sizes = {family: sizes.get(family, 0) for family in odd & families.keys()}
        readings = {
            family: _readings([found.name.digits for found in own.values()], sizes.get(family) or self._most_ranks)
            for family, own in families.items()
        }
        votes = Counter(end for family in self._sizes for end in readings[family] for _ in families[family])
        ranks: dict[str, int | Refused] = {}
        for family, own in readings.items():
            best = [end for end in own if votes[end] == max([1, *map(votes.__getitem__, own)])]
            for path, found in families[family].items() if best else ():
                ends = {own[end][found.name.digits]: end for end in best}
                ranks[path] = _choose(found, ends, sizes.get(family, 0))
        return ranks


def _readings(numbers: Collection[str], size: int) -> dict[str, dict[str, int]]:
    """By what the prefix would end in, longest first: each number's rank."""
    shared = os.path.commonprefix(list(numbers))  # noqa: RUF071 (digits, not paths)
    tails = {shared[:length]: {text: text[length:] for text in numbers} for length in range(len(shared), 0, -1)}
    tails[_DOUBLED] = {text: text[len(text) // 2 :] if text == 2 * text[len(text) // 2 :] else "" for text in numbers}
    return {
        end: {text: int(tail) for text, tail in own.items()}
        for end, own in tails.items()
        if all(tail and tail == str(int(tail)) and int(tail) < size for tail in own.values())
    }


def _choose(found: Found, ends: Mapping[int, str], size: int) -> int | Refused:
    """Without a size, the lowest will do to have the file read, and it may then state one."""
    if len(ends) == 1 or not size:
        return min(ends)
    ranks = " or ".join(map(str, sorted(ends)))
    example = f"{found.name.prefix}{min(ends.values(), key=len)}"
    return Refused("malformed", f"its name can mean rank {ranks}; say which, as in --dump-prefix {example}")
