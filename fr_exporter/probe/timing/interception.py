"""Puts timing code around torch's calls, so that neither the caller nor torch.compile can tell."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from fr_exporter.probe.rank.stack import stacks
from fr_exporter.probe.torch.wrapping import hide_from_compiler

After = Callable[[Any], None] | None  # gets the call's result, which is None if it raised
Before = Callable[..., After]  # gets the call's arguments
OnError = Callable[[Exception], None]


def _guarded(on_error: OnError, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        on_error(error)
        return None


def _is_traced_by_dynamo() -> Callable[[], bool]:
    """The function that dynamo folds to True, so that it traces nothing of what follows."""
    compiler = sys.modules["torch"].compiler
    return getattr(compiler, "is_dynamo_compiling", None) or getattr(compiler, "is_compiling", bool)


def callback(function: Callable[..., object], on_error: OnError) -> Callable[..., None]:
    """A hook to hand to torch or to Python. It returns None and does not raise."""
    traced = _is_traced_by_dynamo()

    def hook(*args: Any) -> None:
        if not traced():
            _guarded(on_error, function, args, {})

    hide_from_compiler(hook)
    return hook


def intercepted(original: Callable[..., Any], name: str, before: Before, on_error: OnError) -> Callable[..., Any]:
    traced = _is_traced_by_dynamo()

    def wrapper(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        after = None if traced() else _guarded(on_error, before, (first, *args), kwargs)
        if after is None:
            return original(first, *args, **kwargs)
        result = None
        try:
            result = original(first, *args, **kwargs)
            return result
        finally:
            _guarded(on_error, after, (result,), {})

    # pybind11 takes a Python method for an override, and stops recursing only at a frame with the method's name.
    wrapper.__code__ = wrapper.__code__.replace(co_name=name)
    hide_from_compiler(wrapper, callees=False)
    hide_from_compiler(_guarded)
    return functools.wraps(original)(wrapper)


def intercept_for_good(owner: Any, name: str, before: Before, on_error: OnError) -> None:
    if callable(original := getattr(owner, name, None)):
        setattr(owner, name, intercepted(original, name, before, on_error))


class Methods:
    """Methods that are intercepted only for a while, and cost nothing otherwise."""

    def __init__(self, on_error: OnError) -> None:
        self._on_error = on_error
        self._rows: list[tuple[type, str, object, object]] = []
        self._installed = False

    def add(self, owner: type, name: str, before: Before) -> None:
        if (own := vars(owner).get(name)) is not None:
            self._rows.append((owner, name, own, intercepted(getattr(owner, name), name, before, self._on_error)))

    def install(self, wanted: bool) -> None:
        """A method that the job has replaced in the meantime stays the job's."""
        if wanted != self._installed:
            self._installed = wanted
            for owner, name, own, wrapper in self._rows:
                if vars(owner).get(name) is (own if wanted else wrapper):
                    setattr(owner, name, wrapper if wanted else own)


class Operators:
    """Composite operators that are intercepted for a while in torch's dispatcher, which compiled code calls too."""

    def __init__(self, namespace: str, names: tuple[str, ...], before: Before, on_error: OnError) -> None:
        torch = self._torch = sys.modules["torch"]
        composite = torch._C.DispatchKey.CompositeExplicitAutograd
        self._namespace, self._library = namespace, None
        self._kernels = {}
        for name in names:
            operator = getattr(getattr(getattr(torch.ops, namespace), name, None), "default", None)
            if operator is not None and operator.has_kernel_for_dispatch_key(composite):
                self._kernels[name] = intercepted(functools.partial(operator._op_dk, composite), name, before, on_error)

    def install(self, key: str | None) -> None:
        """`key` is a device's dispatch key, or None to remove the kernels. The dispatcher frees a kernel at once, so
        nothing changes while another thread is inside an operator."""
        if bool(key) == (self._library is not None):
            return
        if any(stack[0][0].co_filename.endswith("/torch/_ops.py") for stack in stacks().values()):
            return
        if self._library is not None:
            self._library.reset()
            self._library = None
            return
        library = self._library = self._torch._C._dispatch_library("IMPL", self._namespace, "")
        for name, kernel in self._kernels.items():
            if not self._torch._C._dispatch_has_kernel_for_dispatch_key(f"{self._namespace}::{name}", key):
                library.impl(name, key, kernel, False)
