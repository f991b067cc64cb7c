"""Names the user who owns a stats file, which is the one fact about it that its writer cannot choose."""

import functools
import os
import pwd


def owner_of(path: str) -> str:
    try:
        return _owner_of(path)
    except OSError:  # deleted since it was read
        return "unknown"


@functools.lru_cache(maxsize=1 << 16)  # names are random, so a path keeps its owner
def _owner_of(path: str) -> str:
    return _user(os.lstat(path).st_uid)


@functools.cache
def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
