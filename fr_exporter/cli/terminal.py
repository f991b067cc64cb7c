"""Prints colour and a progress bar on a terminal. A pipe gets plain text, without the cost of loading rich."""

import contextlib
import io
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

Span = tuple[str, str]  # text, and the name of a style
Line = list[Span]

_BAR_AFTER_SECONDS = 0.3
_BAR_AFTER_FILES = 512


def show(lines: Iterable[Line]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a locale may lack the tree's lines, or a name's letters
    printable = ([(_printable(text), style) for text, style in line] for line in lines)
    if not (sys.stdout.isatty() or os.environ.get("FORCE_COLOR")):
        for line in printable:
            print(plain(line))
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    for line in printable:
        text = Text.assemble(*line)
        text.rstrip()
        console.print(text)


def aligned(rows: Sequence[Line]) -> Iterator[Line]:
    widths = [max(len(text) for text, _ in column) for column in zip(*rows, strict=True)]
    for row in rows:
        yield [(text.ljust(width + 3), style) for (text, style), width in zip(row, widths, strict=True)]


def plain(line: Line) -> str:
    return _printable("".join(text for text, _ in line)).rstrip()


def _printable(text: str) -> str:
    """Escapes control characters, in case some text has not been cleaned by the model."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@contextlib.contextmanager
def progress_bar(what: str) -> Iterator[Callable[[int, int], None] | None]:
    """Shows a bar on stderr once the work proves large or slow, and removes it at the end."""
    if not sys.stderr.isatty():
        yield None
        return
    began, bar = time.monotonic(), None
    with contextlib.ExitStack() as stack:

        def advance(done: int, total: int) -> None:
            nonlocal bar
            if bar is None:
                if total < _BAR_AFTER_FILES and time.monotonic() - began < _BAR_AFTER_SECONDS:
                    return
                from rich.console import Console
                from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

                columns = (what, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
                bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5)
                bar.add_task(what, total=total)
                stack.enter_context(bar)
            bar.update(bar.task_ids[0], completed=done)

        yield advance
