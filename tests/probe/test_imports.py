"""What ships into the trainer imports only itself and the standard library."""

import ast
import sys

from tests.support.rig import ROOT

SHIPPED = {"backends", "files", "probe", "stats", "torch_settings"}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_allowed(name):
    top, second, *_ = *name.split("."), ""
    return second in SHIPPED | {"__version__"} if top == "fr_exporter" else top in sys.stdlib_module_names


def test_the_probe_needs_the_standard_library_alone():
    package = ROOT / "fr_exporter"
    files = [
        path for path in package.rglob("*.py") if path.relative_to(package).parts[0].removesuffix(".py") in SHIPPED
    ]
    imports = {
        (str(path.relative_to(ROOT)), name) for path in (*files, package / "__init__.py") for name in imported_by(path)
    }
    assert ("fr_exporter/probe/channel.py", "json") in imports
    assert {(file, name) for file, name in imports if not is_allowed(name)} == set()
