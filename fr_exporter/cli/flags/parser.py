"""An argument parser whose flags are also environment variables, and whose errors are one line."""

import argparse
import math
import os
from collections.abc import Callable
from typing import Any, NoReturn

_TRUE = {"1", "true", "yes", "on"}
_FALSE = {"0", "false", "no", "off"}


Split = Callable[[str], list[str]]


def _at_commas(text: str) -> list[str]:
    return text.split(",")


class UsageError(Exception):
    """The user can fix it: printed as one line, with exit status 2."""


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._flags: list[tuple[argparse.Action, str, Any, object, Split]] = []

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def flag(self, name: str, *, help: str, default: object = None, split: Split = _at_commas, **options: Any) -> None:
        """`--web.listen-address` is `args.web_listen_address` and FR_EXPORTER_WEB_LISTEN_ADDRESS.

        `split` takes apart the variable of a flag that can be given several times."""
        dest = name.lstrip("-").replace("-", "_").replace(".", "_")
        variable = f"FR_EXPORTER_{dest.upper()}"
        shown = "" if default in (None, "", False) else f"default {default}; "
        action = self.add_argument(name, dest=dest, default=None, help=f"{help} ({shown}{variable})", **options)
        kind = options.get("action")
        self._flags.append(
            (action, variable, kind, {"append": [], "store_true": False}.get(kind or "", default), split)
        )

    @property
    def variables(self) -> list[str]:
        return [variable for _, variable, *_ in self._flags]

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        args = self.parse_args(arguments)
        for action, variable, kind, default, split in self._flags:
            if getattr(args, action.dest) is None:
                text = os.environ.get(variable, "").strip()
                try:
                    setattr(args, action.dest, _from_text(action, kind, text, split) if text else default)
                except (ValueError, argparse.ArgumentTypeError) as error:
                    raise UsageError(f"{variable}={text!r}: {error}") from None
        return args


def _from_text(action: argparse.Action, kind: str | None, text: str, split: Split) -> object:
    if kind == "store_true":
        if text.lower() not in _TRUE | _FALSE:
            raise ValueError("expected true or false")
        return text.lower() in _TRUE
    convert = action.type if callable(action.type) else str
    if kind == "append":
        return [convert(part.strip()) for part in split(text) if part.strip()]
    if action.choices and text not in action.choices:
        raise ValueError(f"expected one of {', '.join(action.choices)}")
    return convert(text)


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number of seconds, such as 10, not {text!r}")
    return value


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)
