"""Decodes a dump into plain containers. A pickle is data here: nothing that it names is looked up or run."""

import gc
import io
import json
import pickle
import re
from typing import Any, NoReturn

from fr_exporter.recorder.refusal import Refused

_WRAPPINGS = 3
_DEEPEST = 32  # levels of containers; PyTorch's dumps have six
_MOST_VALUES_PER_BYTE = 64
_ALWAYS_CHECKED_BYTES = 1 << 15
_BYTE_ORDER_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")
SNIFF_BYTES = 512
_KEYS = re.compile(
    rb'"(comm_lib_version|entries|pg_config|pg_status|nccl_version|record_id|fr_exporter_snapshot)\\?"\s*:'
)
_CUT_WORD = re.compile(r"|-|t(r(u)?)?|f(a(l(s)?)?)?|n(u(l)?)?|[.eE][+-]?|\\?u?[0-9a-fA-F]{0,4}")


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise Refused("unsafe", f"the pickle names {module}.{name}; a dump holds only plain data, so it was not run")

    def persistent_load(self, pid: object) -> NoReturn:
        raise Refused("unsafe", "the pickle refers to an outside object; a dump holds only plain data")


def looks_like_dump(head: bytes) -> bool:
    """By its first bytes, so that a large log or checkpoint is never read. An empty file may yet become one."""
    text = head.replace(b"\0", b"")  # UTF-16, as PowerShell redirects
    for mark in _BYTE_ORDER_MARKS:
        text = text.removeprefix(mark)
    return _empty(head) or head[0] == 0x80 or head[:1] in b"(}]c" or text.lstrip()[:1] in (b"{", b"[", b'"')


def is_surely_a_dump(head: bytes) -> bool:
    """For a file that may as well be a log, whose lines can begin with a bracket or be JSON too."""
    return head[:1] == b"\x80" or (looks_like_dump(head) and bool(_KEYS.search(head.replace(b"\0", b""))))


def _empty(data: bytes | bytearray) -> bool:
    return len(data) <= 3 and any(mark.startswith(data) for mark in _BYTE_ORDER_MARKS)


def decode(data: bytes) -> Any:
    """Scripts pickle or JSON-encode what a binding had already encoded, so unwrap until it is a container."""
    document: Any = data
    for _ in range(_WRAPPINGS):
        if isinstance(document, str):
            document = document.encode(errors="replace")
        if not isinstance(document, bytes | bytearray):
            break
        if _empty(document):
            raise Refused("truncated", "the file is empty")
        if not looks_like_dump(bytes(document[:SNIFF_BYTES])):
            raise Refused("not_a_dump", "neither a pickle nor JSON")
        document = _unpickle(document) if document[:1] in b"\x80(}]c" else _parse_json(document)
    return document


def _unpickle(data: bytes | bytearray) -> Any:
    try:
        # Without `peek`, which BytesIO lacks, the unpickler calls `read` for every opcode.
        unpickler = _DataOnly(io.BufferedReader(io.BytesIO(data), 1 << 17))
        document = unpickler.load()
    except (Refused, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        if data[0] != 0x80:
            raise Refused("not_a_dump", "neither a pickle nor JSON") from None
        if isinstance(error, EOFError) or "truncated" in str(error):
            raise Refused("truncated", f"the pickle stops after {len(data)} bytes") from None
        raise Refused("corrupt", f"not a valid pickle: {error}") from None
    # The check adds half to a file's time. PyTorch's pickler repeats only strings, so its long dumps are spared it.
    if len(data) < _ALWAYS_CHECKED_BYTES or {*map(type, unpickler.memo.copy().values())} - {str}:
        _check_expansion(document, len(data))
    return document


def _check_expansion(document: object, size: int) -> None:
    """A pickle can hold one container many times, so a few bytes can stand for more values than could be visited."""
    allowed = (1 << 16) + _MOST_VALUES_PER_BYTE * size
    step = max(16, (1 << 24) // size)  # a container has fewer items than the file has bytes, which bounds one call
    level = [document]
    for _ in range(_DEEPEST):
        below: list[object] = []
        for start in range(0, len(level), step):
            below += gc.get_referents(*level[start : start + step])  # the items of containers, at the speed of C
            if len(below) > allowed:
                raise Refused(
                    "limit", f"repeats its containers, past the limit of {_MOST_VALUES_PER_BYTE} values a byte"
                )
        if not below:
            return
        level, allowed = below, allowed - len(below)
    raise Refused("limit", f"nested deeper than the limit of {_DEEPEST} levels")


def _number(text: str) -> float | int:
    """jq and JavaScript write a large whole number with an exponent, and some tools any with a point."""
    return int(value) if (value := float(text)).is_integer() else value


def _parse_json(data: bytes | bytearray) -> Any:
    text = data.decode(json.detect_encoding(data), errors="replace").rstrip(" \t\r\n\0\x1a")
    try:
        return json.loads(text, parse_float=_number)
    except RecursionError:
        raise Refused("limit", "nested deeper than the limit of about 1,000 levels") from None
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or _CUT_WORD.fullmatch(text, error.pos):
            raise Refused("truncated", f"the JSON stops after {len(data)} bytes") from None
        if (
            text[: error.pos + 1].rstrip("]}").rstrip().endswith(",")
            and text[error.pos :].lstrip(", \t\r\n")[:1] in "]}"
        ):
            raise Refused(
                "corrupt", f"not valid JSON: a trailing comma at line {error.lineno}, column {error.colno}"
            ) from None
        raise Refused("corrupt", f"not valid JSON: {error}") from None
    except ValueError as error:
        raise Refused("corrupt", f"not valid JSON: {error}") from None
