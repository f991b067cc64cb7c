"""Makes users' text safe for a label, a page or a terminal."""

import zlib

MAX_LABEL = 128


def clean(text: str, limit: int = MAX_LABEL) -> str:
    """Escapes what cannot be printed, and shortens to `limit` in a way that keeps different texts apart."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    if len(text) > limit:
        text = f"{text[: limit - 9]}~{zlib.crc32(text.encode()):08x}"
    return text
