"""The result of one of the doctor's checks."""

from enum import Enum
from typing import NamedTuple


class Level(Enum):
    OK = "ok"
    WARN = "warn"
    FAIL = "FAIL"


class Finding(NamedTuple):
    level: Level
    text: str
    fix: str = ""
