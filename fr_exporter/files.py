"""Opens files in folders that other programs write to. The probe uses it too, so it needs the standard library only."""

import contextlib
import errno
import io
import os
import stat


class NotRegular(OSError):
    def __init__(self, path: str) -> None:
        super().__init__(errno.EINVAL, "not a regular file", path)


def open_descriptor(path: str, flags: int, mode: int = 0o644) -> int:
    """Opens a file without waiting for a pipe's other end. The descriptor is never 0, 1 or 2, or a program that was
    started with a standard stream closed would write that stream into the file."""
    stopgaps = [os.open("/", os.O_PATH)]  # cannot be read or written, just like a closed descriptor
    try:
        while stopgaps[-1] < 2:
            stopgaps.append(os.open("/", os.O_PATH))
        return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, mode)
    finally:
        for stopgap in stopgaps:
            os.close(stopgap)


def open_regular(path: str) -> io.FileIO:
    """Opens a regular file for unbuffered reading. Raises NotRegular for a pipe, a device or a folder."""
    descriptor = open_descriptor(path, os.O_RDONLY)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise NotRegular(path)
    return io.FileIO(descriptor)


def read_regular(path: str, most_mb: int) -> bytes:
    with open_regular(path) as file:
        if os.fstat(file.fileno()).st_size > most_mb << 20:
            raise OSError(errno.EFBIG, f"larger than {most_mb} MB", path)
        return file.readall()


def replace_whole(path: str, content: bytes, *, draft: str | None = None, durable: bool = False) -> None:
    """Replaces a file atomically. A reader sees the old file or the new one. Several writers of one path each need a
    `draft` of their own."""
    draft = draft or path + ".tmp"
    with contextlib.suppress(FileNotFoundError):
        os.unlink(draft)
    try:
        with open(open_descriptor(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as file:
            os.fchmod(file.fileno(), 0o644)  # whatever the umask: the reader may be another user
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
