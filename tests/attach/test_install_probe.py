"""`install-probe`, and what its copy does to real interpreters."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from fr_exporter.cli import install_probe
from tests.support.exporter import COMMAND
from tests.support.interpreters import conda_python, empty_venv, old_python
from tests.support.rig import ROOT, clean_environment

LOADED = "import sys; print(getattr(sys.modules.get('fr_exporter.probe.boot'), '__file__', 'not attached'))"


def run(python, code, *options, **variables):
    environment = {k: v for k, v in clean_environment().items() if k != "PYTHONPATH"}
    environment |= {name: str(value) for name, value in variables.items()}
    return subprocess.run([python, *options, "-c", code], env=environment, capture_output=True, text=True, cwd="/")


def output(python, code, *options, **variables):
    done = run(python, code, *options, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def install(folder, **options):
    return subprocess.run([*COMMAND, "install-probe", folder], capture_output=True, text=True, **options)


@pytest.fixture
def copy(tmp_path):
    install_probe.install(tmp_path / "it's a probé")
    return tmp_path / "it's a probé"


@pytest.fixture
def venv(tmp_path):
    return empty_venv(tmp_path / "venv")


@pytest.mark.parametrize("kind", ["venv", "conda"])
def test_the_copy_attaches_in_a_python_with_none_of_our_packages(kind, copy, venv):
    python = venv[0] if kind == "venv" else conda_python()
    assert output(python, LOADED) == "not attached"
    assert output(python, LOADED, "-W", "error", PYTHONPATH=copy).startswith(str(copy))
    assert output(python, "from fr_exporter import probe; print(probe.__file__)", PYTHONPATH=copy).startswith(str(copy))


def test_an_unrelated_process_gets_no_thread_file_variable_or_torch(copy, tmp_path, monkeypatch):
    monkeypatch.delenv("TORCH_LOGS", raising=False)  # which quick tests are given
    code = (
        "import os, sys; print(len(os.listdir('/proc/self/task')), 'torch' in sys.modules, 'TORCH_' in str(os.environ))"
    )
    folders = {"FR_EXPORTER_STATS_DIR": tmp_path / "stats", "FR_EXPORTER_DUMP_DIR": tmp_path / "dumps"}
    assert output(sys.executable, code, PYTHONPATH=copy, **folders) == "1 False False"
    assert not any(folder.exists() for folder in folders.values())


@pytest.mark.slow
def test_the_recorder_is_switched_on_when_torch_is_imported_and_the_users_size_stands(copy, tmp_path):
    code = "import json, os, torch; print(json.dumps(dict(os.environ)))"
    variables = {"FR_EXPORTER_DUMP_DIR": tmp_path / "dumps", "FR_EXPORTER_STATS_DIR": tmp_path / "stats"}
    seen = json.loads(run(sys.executable, code, PYTHONPATH=copy, TORCH_FR_BUFFER_SIZE=77, **variables).stdout)
    assert {value for name, value in seen.items() if name.endswith("_BUFFER_SIZE")} == {"77"}
    assert seen["TORCH_FR_DUMP_TEMP_FILE"] == f"{tmp_path}/dumps/rank_"
    assert (tmp_path / "dumps").is_dir()


def test_an_installed_package_is_not_hidden(copy):
    code = "import fr_exporter.cli.main;" + LOADED
    assert output(sys.executable, code, PYTHONPATH=copy) == output(
        sys.executable, "import fr_exporter.probe.boot;" + code
    )


def test_an_existing_sitecustomize_runs_once_and_keeps_its_name(copy, venv, tmp_path):
    python, packages = venv
    (packages / "sitecustomize.py").write_text("print('theirs'); answer = 42")
    install_probe.install(tmp_path / "second")
    path = f"{copy}:{tmp_path / 'second'}"
    code = f"import sitecustomize, sys; print(sitecustomize.answer, sys.path[1:3] == {path.split(':')}); {LOADED}"
    theirs, kept, boot = output(python, code, PYTHONPATH=path).splitlines()
    assert (theirs, kept) == ("theirs", "42 True")
    assert boot.endswith("boot.py")


@pytest.mark.parametrize("body", ["raise RuntimeError('their bug')", "import absent_module"])
def test_a_failing_sitecustomize_is_reported_as_it_was_and_the_probe_still_attaches(body, copy, venv):
    python, packages = venv
    (packages / "sitecustomize.py").write_text(body)
    alone, attached = run(python, LOADED), run(python, LOADED, PYTHONPATH=copy)
    assert "sitecustomize" in alone.stderr
    assert (attached.returncode, attached.stderr) == (0, alone.stderr)
    assert attached.stdout.startswith(str(copy))


def test_a_damaged_copy_costs_one_line(copy, venv):
    next(copy.rglob("boot.py")).write_text("def (")
    done = run(venv[0], "print('trained')", PYTHONPATH=copy)
    assert (done.returncode, done.stdout) == (0, "trained\n")
    assert done.stderr.startswith("fr-exporter: not attached: SyntaxError")
    assert done.stderr.count("\n") == 1


def test_an_old_python_runs_as_before(copy, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    assert output(old_python(), LOADED, PYTHONPATH=f"{copy}:{tmp_path}") == "theirs\nnot attached"


def test_the_pth_file_attaches_whatever_pythonpath_says(copy, venv):
    python, packages = venv
    shutil.copy(copy / "fr-exporter.pth", packages)
    (packages / "sitecustomize.py").write_text("print('theirs')")
    theirs, boot = output(python, LOADED, "-I", "-W", "error", PYTHONPATH="/their/code").splitlines()
    assert theirs == "theirs"
    assert boot.startswith(str(copy))


def test_the_pth_file_yields_to_a_package_that_a_later_pth_file_adds(copy, venv):
    python, packages = venv
    shutil.copy(copy / "fr-exporter.pth", packages)
    (packages / "later.pth").write_text(str(ROOT))
    assert output(python, LOADED) == str(ROOT / "fr_exporter/probe/boot.py")


def test_the_pth_file_is_silent_once_the_copy_is_gone(copy, venv):
    python, packages = venv
    shutil.copy(copy / "fr-exporter.pth", packages)
    shutil.rmtree(copy)
    assert output(python, LOADED) == "not attached"


def test_the_copy_is_the_probe_alone_and_anyone_can_read_it(tmp_path):
    assert install(tmp_path / "new/probe", umask=0o077).returncode == 0
    written = [tmp_path / "new", *(tmp_path / "new").rglob("*")]
    assert {path.stat().st_mode & 0o777 for path in written if path.is_dir()} == {0o755}
    assert {path.stat().st_mode & 0o777 for path in written if path.is_file()} == {0o644}
    package = tmp_path / "new/probe/fr-exporter-probe/fr_exporter"
    assert {path.name for path in package.iterdir() if path.is_dir()} == {"probe", "stats"}
    assert {p.name for p in package.rglob("*.so")} == {p.name for p in (ROOT / "fr_exporter/probe").rglob("*.so")}


def test_installing_again_repairs_the_copy_and_never_writes_into_an_open_file(copy):
    boot, untouched = next(copy.rglob("boot.py")), copy / "sitecustomize.py"
    boot.write_text("an older version")
    boot.with_name("removed_since.py").touch()
    before = untouched.stat()
    with boot.open() as in_use:
        assert install(copy).returncode == 0
        assert in_use.read() == "an older version"
    assert "def attach" in boot.read_text()
    assert not boot.with_name("removed_since.py").exists()
    assert (untouched.stat().st_ino, untouched.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize(("target", "complaint"), [(".", "is not ours"), ("sitecustomize.py/below", "cannot write")])
def test_a_wrong_folder_gets_one_line(target, complaint, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("theirs = True")
    done = install(tmp_path / target)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert complaint in done.stderr
    assert os.listdir(tmp_path) == ["sitecustomize.py"]
    assert (tmp_path / "sitecustomize.py").read_text() == "theirs = True"
