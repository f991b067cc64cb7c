"""Keeps what each dump file last said, and reads only those that have changed."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from fr_exporter.feeds.decoding.decoder import Decoder, Task
from fr_exporter.feeds.dumps.scan import Found
from fr_exporter.model.snapshot import Unreadable
from fr_exporter.model.text import clean
from fr_exporter.recorder.dump import Dump
from fr_exporter.recorder.names import untangle
from fr_exporter.recorder.refusal import Refused

log = logging.getLogger(__name__)

Progress = Callable[[int, int], None]  # files read, files to read
HALF_WRITTEN = ("truncated", "corrupt")  # on a file server, a file being written can have holes
_RETRY_SECONDS = 5.0


@dataclass(frozen=True, slots=True, eq=False)
class DumpFile:
    found: Found
    read_at: float
    dump: Dump | None = None  # while the file is being written again, what it said before
    refusal: Refused | None = None
    reported: bool = False


class DumpFiles:
    def __init__(self, decoder: Decoder, patience: float, most_ranks: int) -> None:
        """`patience` is how many seconds a file may stay half-written before it counts as bad."""
        self._decoder = decoder
        self._patience, self._most_ranks = patience, most_ranks
        self._shared: dict[object, object] = {}
        self._members: set[str] = set()  # of archives, which no scan finds
        self.files: dict[str, DumpFile] = {}
        self.read = 0
        self.refused: Counter[str] = Counter()

    def refresh(self, found: Mapping[str, Found], now: float, progress: Progress | None = None) -> None:
        self.files = {path: file for path, file in self.files.items() if path in found or path in self._members}
        changed = {p: (seen, p) for p, seen in found.items() if _needs_reading(self.files.get(p), seen, now)}
        self._read(changed, now, progress)
        if changed and (renamed := self._untangled()):
            self._read({path: (seen, path) for path, seen in renamed.items() if path in found}, now)
        self._shared.clear()
        self._report(now)

    def add_contents(self, members: Mapping[str, tuple[Found, bytes]], now: float) -> None:
        self._members |= members.keys()
        self._read(members, now)
        self._read({p: (seen, members[p][1]) for p, seen in self._untangled().items() if p in members}, now)

    def add(self, path: str, found: Found, refusal: Refused, now: float) -> None:
        self._members.add(path)
        self.files[path] = DumpFile(found, now, None, refusal)

    def _read(
        self, sources: Mapping[str, tuple[Found, str | bytes]], now: float, progress: Progress | None = None
    ) -> None:
        # Neighbours share groups, which a worker then parses once.
        ordered = sorted(sources.items(), key=lambda item: item[1][0].name.rank)
        tasks = [Task(source, f.name.rank, f.stamp.modified_ns / 1e9, f.stamp.size) for _, (f, source) in ordered]
        for done, ((path, (found, _)), outcome) in enumerate(zip(ordered, self._decoder.map(tasks), strict=True), 1):
            known = self.files.get(path)
            if isinstance(outcome, Dump):
                self.read += 1
                self.files[path] = DumpFile(found, now, self._share(outcome))
            elif outcome.reason == "io_error" and path not in self._members and not os.path.exists(path):
                self.files.pop(path, None)  # deleted since the scan
            elif not (known and known.refusal and known.found == found):
                self.files[path] = DumpFile(found, now, known.dump if known else None, outcome)
            else:
                self.files[path] = replace(known, read_at=now)
            if progress:
                progress(done, len(ordered))

    def _untangled(self) -> dict[str, Found]:
        """Files whose numbers are too high for ranks of their job, with their true ranks."""
        odd = {
            _family(file.found): file.dump.size if file.dump else self._most_ranks
            for file in self.files.values()
            if (file.dump.replica if file.dump else file.found.name.rank >= self._most_ranks)
            and "quorum" not in file.found.root.path + file.found.relative  # torchft's numbers are meant to be
        }
        families: dict[tuple[object, ...], dict[str, Found]] = defaultdict(dict)
        for path, file in self.files.items() if odd else ():
            if file.found.name.digits and _family(file.found) in odd:
                families[_family(file.found)][path] = file.found
        renamed = {}
        for family, members in families.items():
            ranks = untangle({found.name.digits for found in members.values()}, odd[family])
            for path, found in members.items():
                if (rank := ranks.get(found.name.digits, found.name.rank)) != found.name.rank:
                    renamed[path] = found._replace(name=replace(found.name, rank=rank))
        return renamed

    @property
    def unsettled(self) -> bool:
        """Some file looks half-written."""
        return any(self._still_hopeful(file) for file in self.files.values())

    def unreadable(self) -> list[Unreadable]:
        return [
            Unreadable(clean(file.found.relative, 512), file.refusal.reason, clean(file.refusal.detail, 300))
            for _, file in sorted((path, file) for path, file in self.files.items() if file.reported)
            if file.refusal
        ]

    def _still_hopeful(self, file: DumpFile) -> bool:
        return bool(
            file.refusal and not file.reported and file.refusal.reason in HALF_WRITTEN and file.found.name.telling
        )

    def _report(self, now: float) -> None:
        refused = {path: file for path, file in self.files.items() if file.refusal and not file.reported}
        if not refused:
            return
        families = {_family(file.found) for file in self.files.values() if file.dump}
        for path, file in refused.items():
            assert file.refusal
            if (
                not file.found.name.telling
                and file.refusal.reason != "malformed"
                and _family(file.found) not in families
            ):
                continue  # some other file, with a number in its name
            unchanged_for = now - min(file.read_at, file.found.stamp.modified_ns / 1e9)
            if file.refusal.reason in HALF_WRITTEN and unchanged_for < self._patience and path not in self._members:
                continue
            self.files[path] = replace(file, dump=None, reported=True)
            self.refused[file.refusal.reason] += 1
            fields = {
                "path": clean(path, 512),
                "reason": file.refusal.reason,
                "detail": clean(file.refusal.detail, 300),
            }
            log.warning("dump refused", extra={"fields": fields})

    def _share(self, dump: Dump) -> Dump:
        """Ranks repeat each other's tables of calls, but each batch from a worker brings its own copies."""
        trace = dump.rank.trace
        if trace is not None:
            object.__setattr__(trace, "calls", self._shared.setdefault(trace.calls, trace.calls))
        return dump


def _family(found: Found) -> tuple[object, ...]:
    return found.root, found.name.folder, found.name.prefix


def _needs_reading(file: DumpFile | None, seen: Found, now: float) -> bool:
    if file is None or file.found.stamp != seen.stamp:
        return True
    return bool(file.refusal and file.refusal.reason == "io_error" and now - file.read_at >= _RETRY_SECONDS)
