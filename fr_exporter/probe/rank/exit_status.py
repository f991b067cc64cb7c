"""Has the C library write the process's exit status to a file.

Python has forgotten the status of `sys.exit` by the time that it runs `atexit` handlers, and a wrapper would both show
in the job and miss `raise SystemExit`. But glibc's `on_exit(function, argument)` calls `function(status, argument)`,
which is just how `fputc` is called.
"""

import ctypes
import os

from fr_exporter.files import open_descriptor


def write_at_exit(path: str) -> None:
    """Call it as the interpreter exits. Earlier, a forked child would write too, or the job could close the file."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.fdopen.restype = ctypes.c_void_p
        descriptor = open_descriptor(path, os.O_WRONLY | os.O_CREAT)
        os.fchmod(descriptor, 0o644)  # whatever the umask: the exporter may be another user
        if stream := ctypes.c_void_p(libc.fdopen(descriptor, b"w")):
            libc.setbuf(stream, None)  # a library's destructor may still abort the process, before buffers are flushed
            libc.on_exit(libc.fputc, stream)
