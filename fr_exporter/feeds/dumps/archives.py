"""Reads tar and zip archives member by member, in one pass and without writing anything."""

import contextlib
import io
import posixpath
import stat
import struct
import tarfile
import time
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from fr_exporter.feeds.dumps.scan import MAX_NAMES
from fr_exporter.recorder.refusal import Limits, Refused

_PIECE = 1 << 20
_EXTENDED_TIME = 0x5455  # zip's own time has no zone


class ArchiveMember(NamedTuple):
    name: str
    size: int
    modified: float
    content: IO[bytes]  # until the next member is asked for


class Bounded(io.RawIOBase):
    """Reads a stream that expands, up to the limit. It skips forwards by reading, so a pipe will do."""

    def __init__(self, stream: IO[bytes], limits: Limits, head: bytes = b"", *, bounded: bool = True) -> None:
        """`head` is what was read of it already."""
        self._stream, self._limits, self._head, self._bounded = stream, limits, head, bounded
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        piece, self._head = self._head[: len(buffer)], self._head[len(buffer) :]
        piece += self._stream.read(len(buffer) - len(piece))
        buffer[: len(piece)] = piece
        self._position += len(piece)
        if self._bounded:
            _check_size(self._position, self._limits)
        return len(piece)

    def read(self, size: int = -1) -> bytes:
        if not 0 <= size <= (self._limits.dump_mb << 20) + _PIECE:  # tarfile reads a header whole, whatever it claims
            raise Refused("limit", f"has a part over the limit of {self._limits.dump_mb} MB (--max-dump-mb)")
        return super().read(size) or b""

    def pieces(self) -> Iterator[bytes]:
        """All the rest, without the copies of `read`. Damage loses a piece, so a compressed file's are short."""
        piece, self._head = self._head, b""
        while piece or (piece := self._stream.read(1 << (16 if self._bounded else 18))):
            self._position += len(piece)
            if self._bounded:
                _check_size(self._position, self._limits)
            yield piece
            piece = b""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while self._position < offset and self.read(min(offset - self._position, _PIECE)):
            pass
        return self._position


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def tar_members(stream: Bounded, limits: Limits) -> Iterator[ArchiveMember]:
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for count, info in enumerate(archive):
            _check_count(count)
            _check_size(info.offset_data + info.size, limits)
            if info.isreg() and (content := archive.extractfile(info)):
                yield ArchiveMember(_relative(info.name), info.size, info.mtime, content)
        if stream.tell() < archive.offset + tarfile.BLOCKSIZE:  # tarfile takes a missing header for the end
            raise tarfile.ReadError("unexpected end of data")


def zip_members(file: IO[bytes], limits: Limits) -> Iterator[ArchiveMember]:
    with zipfile.ZipFile(file) as archive:
        _check_count(len(archive.infolist()))
        _check_size(sum(info.file_size for info in archive.infolist()), limits)
        for info in archive.infolist():
            if not info.is_dir() and not stat.S_ISLNK(info.external_attr >> 16):
                try:
                    content = archive.open(info)
                except RuntimeError as error:  # a password, or a method that Python lacks
                    raise Refused("not_a_dump", f"unpack it by hand: {error}") from None
                with content:
                    yield ArchiveMember(_relative(info.filename), info.file_size, _zip_time(info), content)


@contextlib.contextmanager
def refusing_bad_archives() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, NotImplementedError, UnicodeError, OverflowError) as error:
        if "unexpected end" in str(error) or "not a zip file" in str(error):
            raise Refused("truncated", "the archive stops early") from None
        raise Refused("corrupt", f"the archive is damaged: {error}") from None


def _zip_time(info: zipfile.ZipInfo) -> float:
    extra = info.extra
    while len(extra) >= 9:
        kind, length, flags, modified = struct.unpack_from("<HHBI", extra)
        if kind == _EXTENDED_TIME and flags & 1:
            return float(modified)
        extra = extra[4 + length :]
    return time.mktime((*info.date_time, 0, 0, -1))


def _relative(name: str) -> str:
    return posixpath.normpath("/" + name.replace("\\", "/").lstrip("/")).lstrip("/")


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.archive_mb << 20:
        raise Refused("limit", f"expands past the limit of {limits.archive_mb} MB (--max-archive-mb)")


def _check_count(count: int) -> None:
    if count > MAX_NAMES:
        raise Refused("limit", f"holds over the limit of {MAX_NAMES} files")
