"""The archive's place in the stats directory, which several exporters may share."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator

from fr_exporter.recorder.archive import Archive, decode_archive, encode_archive

_MAX_BYTES = 64 << 20


class ArchiveFile:
    def __init__(self, directory: str) -> None:
        self.path = os.path.join(directory, "archive-v1.json")
        self.archive = Archive()  # the last good one, which stands if the file is spoiled or removed
        self.problem: str | None = None
        self._stamp: tuple[int, int, int] | None = None
        self._document = b""  # of `archive`

    def refresh(self) -> None:
        """Raises OSError where there is a file that cannot be read: it must then not be replaced."""
        try:
            fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC)
        except (FileNotFoundError, NotADirectoryError):
            self.problem = self._stamp = None
            return
        try:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_BYTES:
                raise OSError(f"not a regular file of at most {_MAX_BYTES} bytes")
            stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
            if stamp != self._stamp:
                document = os.pread(fd, status.st_size, 0)
                self._stamp, self.problem = stamp, None
                if not document or document != self._document:
                    self.archive, self._document = decode_archive(document), document
        except ValueError as error:
            self.problem = str(error)
        finally:
            os.close(fd)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Raises BlockingIOError while another exporter has it: waiting on a stopped one would stop this one."""
        fd = os.open(self.path + ".lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC, 0o666)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._stamp = None  # inode numbers are reused and clocks are coarse, and here a miss would lose totals
            yield
        finally:
            os.close(fd)

    def replace(self, archive: Archive) -> None:
        """Call it under `locked`."""
        draft, document = self.path + ".new", encode_archive(archive)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
        with open(draft, "xb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(document)
            file.flush()
            os.fsync(file.fileno())
        os.rename(draft, self.path)
        self.archive, self._document, self.problem = archive, document, None
