"""Installed as a user would, outside the checkout and with no torch, it runs the demo."""

import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.exporter import COMMAND, Exporter
from tests.support.live import ever_blamed, only_job, wait_for_job
from tests.support.rig import ROOT, clean_environment, free_port, library, process, program, wait_for

pytestmark = pytest.mark.slow


def demo(home, command, *flags):
    address, log_file = f"127.0.0.1:{free_port()}", home / "log"
    command = [*command, "demo", "--web.listen-address", address, "--log.format", "json", *flags]
    return address, log_file, process(command, cwd=home, env=clean_environment(), stderr=log_file.open("w"))


@pytest.mark.wide
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_package(tmp_path, source):
    project, git = tmp_path / "project", program("git")
    shutil.copytree(
        ROOT / "fr_exporter", project / "fr_exporter", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__")
    )
    for name in ("pyproject.toml", "setup.py", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, project)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, project], check=True)  # by way of an sdist
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All"],
        ):
            subprocess.run([git, "-C", project, *step], check=True)
        requirement = f"git+file://{project}"
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", requirement], check=True)
    shutil.rmtree(project)

    address, log_file, running = demo(tmp_path, [tmp_path / "venv/bin/fr-exporter"])
    with running as child:
        exporter = Exporter(address, child, log_file)
        wait_for(exporter.ready, "the demo")
        job = only_job(exporter)
        assert (job["name"], exporter.scrape().culprits()) == ("demo-recording", {4: "absent"})
        assert job["culprits"][0]["now_in"]["function"] == "fetch_batch"
        assert b"This is a recording" in exporter.get("/")


@pytest.mark.wide
def test_the_live_demo_runs_the_chosen_fault_and_ends_its_job(tmp_path):
    library("torch")
    address, log_file, running = demo(
        tmp_path, COMMAND, "--live", "--fault", "stop", "--ranks", "2", "--stall-after", "2"
    )
    with running as child:
        exporter = Exporter(address, child, log_file)
        wait_for(exporter.ready, "the demo")
        wait_for_job(exporter, name="demo-live", state="desync")
        family = psutil.Process(child.pid).children(recursive=True)
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 0
        wait_for(lambda: not any(map(alive, family)), "the job to end")
    assert ever_blamed(exporter) == {(1, "unresponsive")}


def alive(member):
    try:
        return member.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
