"""One line per event, as logfmt or JSON. Whatever a dump says stays inside its quotes."""

import json
import logging
import re
import time

from fr_exporter.cli.flags import Parser

_BARE = re.compile(r"[\w./:@-]+", re.ASCII)


def add_flags(parser: Parser) -> None:
    parser.flag("--log.level", default="info", choices=("debug", "info", "warn", "error"), help="the least to log")
    parser.flag("--log.format", default="text", choices=("text", "logfmt", "json"), help="text is logfmt")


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


def set_up(level: str, form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("fr_exporter").setLevel({"warn": "WARNING"}.get(level, level.upper()))
