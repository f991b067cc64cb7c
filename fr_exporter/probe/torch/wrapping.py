"""Wraps the job's calls into torch, so that the probe's code can neither fail them nor be compiled."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from fr_exporter.probe.channel import channel

After = Callable[[], None] | None


def hide_from_compiler(function: Callable[..., Any], *, callees: bool = True) -> None:
    """Makes torch.compile skip a function. It traces every frame that is entered below a compiled one, even from
    C++."""
    frames = getattr(getattr(sys.modules["torch"]._C, "_dynamo", None), "eval_frame", None)
    if frames and hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        below = skip if callees else frames._FrameAction.DEFAULT
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, below))


def around(owner: Any, name: str, before: Callable[..., After]) -> None:
    """Wraps a method. `before` gets the arguments, and may return a function to run afterwards. Neither can fail the
    call."""
    if not callable(original := getattr(owner, name, None)):
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        after = None
        try:
            after = before(*args, **kwargs)
        except Exception as error:
            channel.drop("hook", error)
        try:
            return original(*args, **kwargs)
        finally:
            if after:
                with channel.guard("hook"):
                    after()

    with contextlib.suppress(AttributeError, TypeError):  # a compiler that we do not know may then see the wrapper
        hide_from_compiler(wrapper)
    setattr(owner, name, wrapper)
