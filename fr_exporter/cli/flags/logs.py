"""Formats the log as logfmt or JSON, one line for each event. Text from a job stays inside its quotes."""

import json
import logging
import re
import time
from collections.abc import Callable

from fr_exporter.cli.flags.parser import Parser

_BARE = re.compile(r"[\w./:@-]+", re.ASCII)
_BURST = 20
_WINDOW_SECONDS = 60.0


def add_flags(parser: Parser) -> None:
    parser.flag(
        "--log.level", default="info", choices=("debug", "info", "warn", "error"), help="the least severe level to log"
    )
    parser.flag(
        "--log.format", default="text", choices=("text", "logfmt", "json"), help="the format of the log; text is logfmt"
    )


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03d}Z",
            "level": record.levelname.lower(),
            "msg": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            fields["error"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps(fields)
        texts = {k: v if isinstance(v, str) else json.dumps(v, separators=(",", ":")) for k, v in fields.items()}
        return " ".join(f"{key}={text if _BARE.fullmatch(text) else json.dumps(text)}" for key, text in texts.items())


class RateLimit(logging.Filter):
    """Lets one place in the code log `_BURST` complaints a minute. The next one says how many were left out."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._windows: dict[tuple[str, int], tuple[float, int]] = {}  # since when, and how many

    def filter(self, record: logging.LogRecord) -> bool:
        about_a_job = record.name.startswith("fr_exporter.") and not record.name.startswith("fr_exporter.web")
        if about_a_job and not record.exc_info:  # said once for each change, and none may be lost
            return True
        place, now = (record.pathname, record.lineno), self._clock()
        since, count = self._windows.get(place, (now, 0))
        if now - since >= _WINDOW_SECONDS:
            if count > _BURST:
                record.fields = {**getattr(record, "fields", {}), "left_out": count - _BURST}
            since, count = now, 0
        self._windows[place] = (since, count + 1)
        return count < _BURST


def set_up(level: str, form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form == "json"))
    handler.addFilter(RateLimit())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("fr_exporter").setLevel({"warn": "WARNING"}.get(level, level.upper()))
