"""`fr-exporter install-probe`: a copy of the probe for a Python that has none of our packages."""

import argparse
import os
from pathlib import Path

import fr_exporter
from fr_exporter.cli.flags.parser import Parser, UsageError
from fr_exporter.files import replace_whole

_PACKAGE = Path(fr_exporter.__file__).parent
STARTUP_FOLDER = _PACKAGE / "probe" / "site"

_STARTUP = Path("sitecustomize.py")
_COPY = Path("fr-exporter-probe", "fr_exporter")  # below a name that cannot be imported, so it hides no installation
_SUFFIXES = (".py", ".so")
_PARTS = ("__init__.py", "backends.py", "files.py", "torch_settings.py", "probe/**/*", "stats/**/*")

# site.py runs a line of a .pth file that starts with `import`. This one does nothing once the copy is gone.
_PTH = (
    "import os, importlib.machinery as machinery; file = {file!a}; os.access(file, os.R_OK) and exec("
    "machinery.SourceFileLoader('fr_exporter_pth', file).get_code('fr_exporter_pth'), "
    "dict(__name__='fr_exporter_pth', __file__=file))\n"
)


def configure(parser: Parser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the folder to write; then put it on PYTHONPATH")


def main(args: argparse.Namespace) -> int:
    if not args.directory:
        raise UsageError("DIR is empty")
    directory = Path(os.path.abspath(args.directory))
    try:
        install(directory)
    except OSError as error:
        raise UsageError(f"cannot write the probe to {directory}: {error.strerror}") from None
    print(f"Wrote the probe. Put {directory} on PYTHONPATH, or copy {directory / 'fr-exporter.pth'} to site-packages.")
    return 0


def install(directory: Path) -> None:
    """Writes the probe. It is safe while jobs run from `directory`, or another node installs to the same folder."""
    if (directory / _STARTUP).exists() and b"fr-exporter's probe" not in (directory / _STARTUP).read_bytes():
        raise UsageError(f"{directory / _STARTUP} is not ours; give the probe a folder of its own")
    copies = {directory / _COPY / source.relative_to(_PACKAGE): source for source in _sources()}
    for target, source in copies.items():
        _write(target, source.read_bytes())
    for found in (directory / _COPY).rglob("*"):
        if found.suffix in _SUFFIXES and found not in copies:
            found.unlink(missing_ok=True)
    # Last, so that an install cut short attaches nothing.
    _write(directory / _STARTUP, (STARTUP_FOLDER / _STARTUP).read_bytes())
    _write(directory / "fr-exporter.pth", _PTH.format(file=str(directory / _STARTUP)).encode())


def _sources() -> list[Path]:
    found = [path for part in _PARTS for path in sorted(_PACKAGE.glob(part))]
    return [path for path in found if path.suffix in _SUFFIXES and path.parent != STARTUP_FOLDER]


def _write(target: Path, content: bytes) -> None:
    """Renames into place: truncating a library that a rank has mapped would kill it."""
    if target.is_file() and target.read_bytes() == content:
        return
    _make_readable_folder(target.parent)
    replace_whole(str(target), content, draft=str(target.with_name(f".{os.urandom(8).hex()}.tmp")))


def _make_readable_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_readable_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
