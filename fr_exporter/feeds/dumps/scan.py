"""Finds the files that are named like dumps."""

import functools
import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fr_exporter.feeds.settings import Root
from fr_exporter.recorder.dumps.names import DumpName, Naming

MAX_DEPTH = 8
MAX_NAMES = 1_000_000
DEFAULT_FOLDER = ".cache/torch/"  # PyTorch's, below a home: the one hidden folder that is read

Family = tuple[Root, str, str]  # what the files of one job in one folder share: that folder, and their prefix


class Stamp(NamedTuple):
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


class Found(NamedTuple):
    root: Root
    relative: str
    name: DumpName
    stamp: Stamp

    @property
    def family(self) -> Family:
        return self.root, self.name.folder, self.name.prefix


class Scanner:
    def __init__(self, naming: Naming) -> None:
        self._parse = functools.lru_cache(maxsize=1 << 16)(naming.parse)
        self.problems: dict[str, tuple[str, str]] = {}  # path: reason and detail, as of the last walk

    def walk(self, roots: Iterable[Root], others: list[str] | None = None) -> dict[str, Found]:
        """`others` gets the paths that are not named like dumps."""
        self.problems = {}
        visited: set[tuple[int, int]] = set()  # ends symlink loops, and reads a folder that is linked twice once
        return {os.path.join(root.path, f.relative): f for root in roots for f in self._walk(root, visited, others)}

    def look_up(self, roots: Iterable[Root], paths: Iterable[str]) -> dict[str, Found]:
        """These files alone, without listing a volume that thousands of other ranks write to."""
        below = ((root, path) for root in roots for path in paths if is_below(path, root))
        found = {path: self.file(root, os.path.relpath(path, root.path)) for root, path in below}
        return {path: file for path, file in found.items() if file}

    def _walk(self, root: Root, visited: set[tuple[int, int]], others: list[str] | None) -> Iterator[Found]:
        folders, names = [""], 0
        for folder in folders:
            try:
                status = os.stat(os.path.join(root.path, folder))
                if (status.st_dev, status.st_ino) in visited:
                    continue
                visited.add((status.st_dev, status.st_ino))
                with os.scandir(os.path.join(root.path, folder)) as listing:
                    for entry in listing:
                        if (names := names + 1) > MAX_NAMES:
                            self.problems[root.path] = ("limit", f"holds over the limit of {MAX_NAMES} files")
                            return
                        if not folder and root.only and not f"{entry.name}/".startswith(root.only):
                            continue
                        if _is_folder(entry):
                            if folder.count("/") < MAX_DEPTH and not entry.name.startswith("."):
                                folders.append(f"{folder}{entry.name}/")
                            elif DEFAULT_FOLDER.startswith(f"{entry.name}/"):
                                folders.append(folder + DEFAULT_FOLDER)
                        elif found := self.file(root, folder + entry.name):
                            yield found
                        elif others is not None and not entry.name.startswith("."):
                            others.append(entry.path)
            except FileNotFoundError:
                continue  # it may appear later
            except OSError as error:
                if folder != "lost+found/":
                    self.problems[os.path.join(root.path, folder)] = ("io_error", error.strerror or str(error))

    def file(self, root: Root, relative: str) -> Found | None:
        name = self._parse(relative)
        if name is None:
            return None
        try:
            status = os.stat(os.path.join(root.path, relative))
        except OSError:  # gone again, or a link to nowhere
            return None
        if not stat.S_ISREG(status.st_mode):  # such as the recorder's own pipe
            return None
        return Found(root, relative, name, Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def is_below(path: str, root: Root) -> bool:
    return path.startswith(os.path.join(root.path, ""))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False
