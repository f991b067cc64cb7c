"""Reads and replaces the archive of totals in the stats directory, which several exporters may share."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from fr_exporter.files import open_descriptor, open_regular, replace_whole
from fr_exporter.recorder.live.archive import TotalsArchive, decode_archive, encode_archive
from fr_exporter.stats.layout import ARCHIVE

_MAX_BYTES = 64 << 20


class ArchiveFile:
    def __init__(self, directory: str) -> None:
        self.path = os.path.join(directory, ARCHIVE)
        self.archive = TotalsArchive()  # the last good one, which stands if the file is spoiled or removed
        self.problem: str | None = None
        self._stamp: tuple[int, int, int] | None = None
        self._document = b""  # of `archive`

    def refresh(self) -> None:
        """Rereads the archive. Raises OSError if it exists and is unreadable, and it must then not be replaced."""
        try:
            with open_regular(self.path) as file:
                status = os.fstat(file.fileno())
                if status.st_size > _MAX_BYTES:
                    raise OSError(f"larger than {_MAX_BYTES} bytes")
                stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
                if stamp != self._stamp:
                    document = file.readall()
                    self._stamp, self.problem = stamp, None
                    if not document or document != self._document:
                        self.archive, self._document = decode_archive(document), document
        except (FileNotFoundError, NotADirectoryError):
            self.problem = self._stamp = None
        except ValueError as error:
            self.problem = str(error)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the archive. Raises BlockingIOError if another exporter has it, since that one may be stopped."""
        fd = open_descriptor(self.path + ".lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._stamp = None  # inode numbers are reused and clocks are coarse, and here a miss would lose totals
            yield
        finally:
            os.close(fd)

    def replace(self, archive: TotalsArchive) -> None:
        """Writes the archive anew. Call it under `locked`."""
        document = encode_archive(archive)
        replace_whole(self.path, document, draft=self.path + ".new", durable=True)
        self.archive, self._document, self.problem = archive, document, None
