"""Keeps what each dump file last said, and reads only those that have changed."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from fr_exporter.feeds.decoding.decoder import Decoder, Task
from fr_exporter.feeds.dumps.scan import Found
from fr_exporter.model.snapshot import Unreadable
from fr_exporter.model.text import clean
from fr_exporter.recorder.dump import Dump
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
    def __init__(self, decoder: Decoder, patience: float) -> None:
        """`patience` is how many seconds a file may stay half-written before it counts as bad."""
        self._decoder = decoder
        self._patience = patience
        self._shared: dict[object, object] = {}
        self.files: dict[str, DumpFile] = {}
        self.read = 0
        self.refused: Counter[str] = Counter()

    def refresh(self, found: Mapping[str, Found], now: float, progress: Progress | None = None) -> None:
        files = {path: file for path, file in self.files.items() if path in found}
        changed = [path for path, seen in found.items() if _needs_reading(files.get(path), seen, now)]
        changed.sort(key=lambda path: found[path].name.rank)  # neighbours share groups, which a worker then parses once
        tasks = [Task(p, found[p].name.rank, found[p].stamp.modified_ns / 1e9, found[p].stamp.size) for p in changed]
        for done, (path, outcome) in enumerate(zip(changed, self._decoder.map(tasks), strict=True), 1):
            known = files.get(path)
            if isinstance(outcome, Dump):
                self.read += 1
                files[path] = DumpFile(found[path], now, self._share(outcome))
            elif not (known and known.refusal and known.found == found[path]):
                files[path] = DumpFile(found[path], now, known.dump if known else None, outcome)
            else:
                files[path] = replace(known, read_at=now)
            if progress:
                progress(done, len(changed))
        self._shared.clear()
        self.files = files
        self._report(now)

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
            if file.refusal.reason in HALF_WRITTEN and unchanged_for < self._patience:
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
