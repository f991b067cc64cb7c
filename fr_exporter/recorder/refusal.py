"""Defines the limits on input, and the error for a file that cannot be used."""

from dataclasses import dataclass


class Refused(Exception):
    """A file that cannot be used. `reason` is one of REASONS; `detail` names the cause for a person."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail


class TooSlow(Refused):
    """A file that used up its time limit. It is not read again until it changes."""


REASONS = ("truncated", "corrupt", "unsafe", "not_a_dump", "malformed", "limit", "io_error")


@dataclass(frozen=True)
class Limits:
    """The limits on input, each above what real jobs bring. The manual lists them with their flags."""

    dump_mb: int = 512
    archive_mb: int = 16_384
    entries: int = 2_500_000
    groups: int = 1024
    ranks: int = 1 << 20
    decode_memory_mb: int = 4096
    decode_seconds: float = 60.0

    def too_large(self) -> Refused:
        return Refused("limit", f"over the limit of {self.dump_mb} MB (--max-dump-mb)")

    def too_slow(self) -> Refused:
        return TooSlow("limit", f"takes over {self.decode_seconds:g} s to read (--decode-seconds)")
