"""Expands compressed files, which it knows by their first bytes whatever they are named."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from fr_exporter.recorder.refusal import Refused

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIX = r"(\.(gz|bz2|xz|zst))?"
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
}
_ANY = re.compile(b"|".join(_OPENERS))


def is_compressed(head: bytes) -> bool:
    return bool(_ANY.match(head))


def expanded(file: IO[bytes], head: bytes) -> IO[bytes]:
    """The file's decompressed contents, or the file itself if it is not compressed. `head` is its first bytes."""
    return next((opener(file) for magic, opener in _OPENERS.items() if re.match(magic, head)), file)


@contextlib.contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise Refused("truncated", "the compressed data stops early") from None
    except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        if isinstance(error, OSError) and error.errno:  # gzip and bz2 raise theirs without one
            raise
        raise Refused("corrupt", f"the compressed data is damaged: {error}") from None


def expand(data: bytes, most: int) -> bytes:
    """Decompresses at most the first `most` bytes."""
    whole = bytearray()
    with refusing_damage(), expanded(io.BytesIO(data), data) as file:
        while piece := file.read(min(most - len(whole), 1 << 24)):
            whole += piece
    return bytes(whole)
