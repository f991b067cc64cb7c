"""Attaches fr-exporter's probe when Python starts.

Every interpreter that has this folder on its path runs this file, however old it is and whatever it is for. So the
file keeps to syntax that all of them parse, and the folder holds nothing else that could be imported.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_COPY = os.path.join(_HERE, "fr-exporter-probe", "fr_exporter")  # where `install-probe` puts the package
_PYTHON = tuple(sys.version_info)


def _run_next_sitecustomize():
    # type: () -> None
    """Runs the sitecustomize that this one hides. Its errors are its own, and Python reports them as it would have."""
    ours = sys.modules.pop("sitecustomize")
    hidden = [(at, entry) for at, entry in enumerate(sys.path) if os.path.normpath(entry) == _HERE]
    for at, _ in reversed(hidden):
        del sys.path[at]
    try:
        if hidden:  # else a wrapper loaded us by file name, and importing the name again could loop
            __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        for at, entry in hidden:
            sys.path.insert(at, entry)
        sys.modules.setdefault("sitecustomize", ours)


def _load_package():
    # type: () -> None
    """Prefers the interpreter's own fr_exporter. Ours is loaded by location, so its neighbours stay off the path."""
    from importlib import util

    installed = util.find_spec("fr_exporter")
    if installed is not None and installed.origin is not None:
        return
    folder = _COPY if os.path.isdir(_COPY) else os.path.dirname(os.path.dirname(_HERE))
    spec = util.spec_from_file_location("fr_exporter", os.path.join(folder, "__init__.py"))
    if spec is not None and spec.loader is not None:
        package = util.module_from_spec(spec)
        spec.loader.exec_module(package)
        sys.modules["fr_exporter"] = package


def _attach():
    # type: () -> None
    if _PYTHON < (3, 10):
        return
    try:
        _load_package()
        from fr_exporter.probe import boot, switches

        switches.switch_on_with_torch()
        boot.attach()
    except Exception as error:
        try:
            if sys.__stderr__ is not None:  # else descriptor 2 is closed, or some file's
                os.write(2, ("fr-exporter: not attached: " + ascii(error) + " (the job is not affected)\n").encode())
        except OSError:
            return


def _attach_after_site():
    # type: () -> None
    """A .pth file runs while the path is half built, when an installed fr_exporter may not be on it yet."""
    site = vars(sys.modules["site"])
    last_step = site["execsitecustomize"]

    def finish():
        # type: () -> None
        last_step()
        _attach()

    site["execsitecustomize"] = finish


if __name__ == "sitecustomize":
    try:
        _run_next_sitecustomize()
    finally:
        _attach()
elif __name__ == "fr_exporter_pth":
    _attach_after_site()
