"""Keeps what each dump file last said, and reads only those that have changed."""

import gzip
import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from fr_exporter.feeds.decoding.decoder import Decoder, Task
from fr_exporter.feeds.dumps.ambiguous_ranks import AmbiguousRanks
from fr_exporter.feeds.dumps.scan import Found
from fr_exporter.model.dump import Dump
from fr_exporter.model.snapshot import Unreadable
from fr_exporter.model.text import clean
from fr_exporter.recorder.compression import is_compressed
from fr_exporter.recorder.refusal import Refused, TooSlow

log = logging.getLogger(__name__)

Progress = Callable[[int, int], None]  # files read, files to read
HALF_WRITTEN = ("truncated", "corrupt")  # on a file server, a file being written can have holes
_RETRY_SECONDS = 5.0
_READ_AGAIN = "its prefix ends in a number, which is no part of its rank; give that prefix as --dump-prefix"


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
        self._ambiguous = AmbiguousRanks(most_ranks)
        self._members: dict[str, bytes] = {}  # of archives, which no scan finds; the bytes where they may be read again
        self.files: dict[str, DumpFile] = {}
        self.read = 0
        self.refused: Counter[str] = Counter()

    def refresh(self, found: Mapping[str, Found], now: float, progress: Progress | None = None) -> None:
        self.files = {path: file for path, file in self.files.items() if path in found or path in self._members}
        changed = {p: (seen, p) for p, seen in found.items() if _needs_reading(self.files.get(p), seen, now)}
        self._read(changed, now, progress)
        if changed or self._members:
            self._resolve_ranks(now)
            # Twice, since a number above all ranks keeps a file from being read, and so from stating its size.
            self._resolve_ranks(now)
        self._shared.clear()
        self._report(now)

    def add_contents(self, members: Mapping[str, tuple[Found, bytes]], now: float) -> None:
        self._members |= dict.fromkeys(members, b"")
        self._read(members, now)
        if any(self._ambiguous.is_too_high(self.files[path].found, self.files[path].dump) for path in members):
            self._members |= {p: d if is_compressed(d) else gzip.compress(d, 1) for p, (_, d) in members.items()}

    def add(self, path: str, found: Found, refusal: Refused, now: float) -> None:
        self._members[path] = b""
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

    def _resolve_ranks(self, now: float) -> None:
        """Reads again the files whose ranks were not what their names seemed to say."""
        sources: dict[str, tuple[Found, str | bytes]] = {}
        for path, rank in self._ambiguous.ranks({path: (f.found, f.dump) for path, f in self.files.items()}).items():
            file = self.files[path]
            if isinstance(rank, Refused):
                found = file.found._replace(name=replace(file.found.name, rank=self._most_ranks))
                self.files[path] = file if file.found == found and file.refusal else DumpFile(found, now, None, rank)
            elif rank != file.found.name.rank:
                found = file.found._replace(name=replace(file.found.name, rank=rank))
                if not isinstance(file.refusal, TooSlow) and (source := self._members.get(path, path)):
                    sources[path] = found, source
                else:
                    self.files[path] = DumpFile(found, now, None, file.refusal or Refused("malformed", _READ_AGAIN))
        self._read(sources, now)

    @property
    def unsettled(self) -> bool:
        """Some file looks half-written."""
        return any(self._may_be_half_written(file) for file in self.files.values())

    def unreadable(self) -> list[Unreadable]:
        return [
            Unreadable(clean(file.found.relative, 512), file.refusal.reason, clean(file.refusal.detail, 300))
            for _, file in sorted((path, file) for path, file in self.files.items() if file.reported)
            if file.refusal
        ]

    def _may_be_half_written(self, file: DumpFile) -> bool:
        return bool(
            file.refusal and not file.reported and file.refusal.reason in HALF_WRITTEN and file.found.name.telling
        )

    def _report(self, now: float) -> None:
        refused = {path: file for path, file in self.files.items() if file.refusal and not file.reported}
        if not refused:
            return
        families = {file.found.family for file in self.files.values() if file.dump}
        for path, file in refused.items():
            assert file.refusal
            if not file.found.name.telling and file.refusal.reason != "malformed" and file.found.family not in families:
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


def _needs_reading(file: DumpFile | None, seen: Found, now: float) -> bool:
    if file is None or file.found.stamp != seen.stamp:
        return True
    return bool(file.refusal and file.refusal.reason == "io_error" and now - file.read_at >= _RETRY_SECONDS)
