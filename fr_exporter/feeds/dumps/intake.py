"""Opens whatever a user gives, and tells by its content whether it is an archive, a dump or a log."""

import codecs
import contextlib
import io
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import IO

from fr_exporter.feeds.dumps import archives
from fr_exporter.feeds.dumps.archives import ArchiveMember, Bounded
from fr_exporter.feeds.dumps.files import DumpFiles
from fr_exporter.feeds.dumps.scan import DEFAULT_FOLDER, Found, Stamp
from fr_exporter.feeds.settings import Root, Settings
from fr_exporter.model.snapshot import Unreadable
from fr_exporter.model.text import clean
from fr_exporter.recorder.compression import expanded, is_compressed, refusing_damage
from fr_exporter.recorder.dumps.decode import is_surely_a_dump
from fr_exporter.recorder.dumps.names import ARCHIVE_NAME, is_named_like_a_log, is_named_like_an_export, rank_of_log
from fr_exporter.recorder.logs import attempts as log_attempts
from fr_exporter.recorder.logs.reader import read_events
from fr_exporter.recorder.logs.saved import looks_like_an_export
from fr_exporter.recorder.refusal import Refused

STANDARD_INPUT = "-"
_HEAD_BYTES = 4096
_HELD_BYTES = 32 << 20  # of an archive's dumps, before they are decoded
_NESTED = "an archive in an archive is not opened; unpack the outer one"


def may_be_a_log(path: str) -> bool:
    return is_named_like_a_log(path) or is_named_like_an_export(path)


def is_a_log(path: str, head: bytes) -> bool:
    """For a file in a folder or an archive, which nobody has named as a log."""
    by_name = is_named_like_a_log(path) or (is_named_like_an_export(path) and looks_like_an_export(head))
    return by_name and not is_surely_a_dump(head)


def _modified(path: str) -> float:
    return 0.0 if path == STANDARD_INPUT else os.path.getmtime(path)


class Intake:
    def __init__(self, settings: Settings, files: DumpFiles) -> None:
        self._settings, self._limits, self._files = settings, settings.limits, files
        self._held: dict[str, tuple[Found, bytes]] = {}
        self._held_bytes = 0
        self.attempts: list[log_attempts.Attempt] = []
        self.logs: list[str] = []
        self.unreadable: list[Unreadable] = []
        self.refused: Counter[str] = Counter()
        self.passed_over = 0  # members of archives

    def read(self, path: str, *, asked: bool = True) -> bool:
        """False for a dump, which is left to a worker, and for a file that only lay in a folder and is no log."""
        if path.endswith(".pipe") and not os.path.isfile(path):  # the recorder's own, on which an open would block
            return True
        with self._refusing(path), sys.stdin.buffer if path == STANDARD_INPUT else open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
            if archives.is_zip(head):
                if not file.seekable():
                    raise Refused("io_error", "a zip archive cannot be read from a pipe; give its path")
                self._read_archive(path, archives.zip_members(file, self._limits))
                return True
            stream, head = self._expanded(file, head)
            if archives.is_tar(head):
                self._read_archive(path, archives.tar_members(stream, self._limits))
            elif is_surely_a_dump(head) or not (asked or is_a_log(path, head)):
                return False
            elif not self._read_log(path, stream, head, _modified(path)) and self._is_named_like_a_dump(path):
                self.logs.pop()
                self.attempts = [attempt for attempt in self.attempts if attempt.paths != [path]]
                return False
        return True

    def refuse(self, path: str, refusal: Refused) -> None:
        self.unreadable.append(Unreadable(clean(path, 512), refusal.reason, clean(refusal.detail, 300)))
        self.refused[refusal.reason] += 1

    @contextlib.contextmanager
    def _refusing(self, path: str) -> Iterator[None]:
        try:
            with refusing_damage(), archives.refusing_bad_archives():
                yield
        except Refused as refusal:
            self.refuse(path, refusal)
        except OSError as error:
            self.refuse(path, Refused("io_error", error.strerror or str(error)))

    def _expanded(self, file: IO[bytes], head: bytes) -> tuple[Bounded, bytes]:
        """The stream from its beginning, and its first bytes, once any compression is undone."""
        stream = Bounded(file, self._limits, head, bounded=False)
        if not is_compressed(head):
            return stream, head
        inner = expanded(io.BufferedReader(stream), head)
        head = inner.read(_HEAD_BYTES)
        return Bounded(inner, self._limits, head), head

    def _is_named_like_a_dump(self, path: str) -> bool:
        name = self._settings.naming.parse(os.path.basename(path))
        return bool(name and name.telling and not is_named_like_a_log(path))

    def _read_log(self, path: str, stream: Bounded, head: bytes, modified: float) -> bool:
        """Whether it tells of any failure."""
        self.logs.append(path)
        events = read_events(self._utf8(path, stream, head), path, rank_of_log(path))
        attempts = log_attempts.split(events, path, modified, self._settings.max_jobs)
        self.attempts += attempts
        return any(attempt.failed for attempt in attempts)

    def _utf8(self, path: str, stream: Bounded, head: bytes) -> Iterator[bytes]:
        encoding, pieces = json.detect_encoding(head.lstrip(b"\0")), stream.pieces()
        with self._refusing(path):  # what came before the damage is still evidence
            yield from pieces if "8" in encoding else map(str.encode, codecs.iterdecode(pieces, encoding, "replace"))

    def _read_archive(self, path: str, members: Iterator[ArchiveMember]) -> None:
        root = Root(os.path.abspath("stdin" if path == STANDARD_INPUT else path))
        try:
            for member in members:
                names = member.name.replace(DEFAULT_FOLDER, "").split("/")
                if not any(name.startswith((".", "__MACOSX")) for name in names):
                    self._read_member(root, member)
        finally:
            self._decode()

    def _read_member(self, root: Root, member: ArchiveMember) -> None:
        path, name = os.path.join(root.path, member.name), self._settings.naming.parse(member.name)
        head = member.content.read(_HEAD_BYTES)
        if ARCHIVE_NAME.search(member.name) or archives.is_tar(head):
            self.refuse(path, Refused("limit", _NESTED))
        elif is_a_log(member.name, head):
            self._read_log(path, *self._expanded(member.content, head), member.modified)
        elif name is None:
            self.passed_over += 1
        else:
            found = Found(root, member.name, name, Stamp(0, member.size, int(member.modified * 1e9), 0))
            if member.size > self._limits.dump_mb << 20:
                self._files.add(path, found, self._limits.too_large(), time.time())
                return
            self._held[path] = found, head + member.content.read()
            self._held_bytes += member.size
            if self._held_bytes > _HELD_BYTES:
                self._decode()

    def _decode(self) -> None:
        held, self._held, self._held_bytes = self._held, {}, 0
        self._files.add_contents(held, time.time())
