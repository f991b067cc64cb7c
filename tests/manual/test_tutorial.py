"""Runs the commands of docs/tutorial.md, on free ports and with a shorter stall, and expects the quoted output."""

import contextlib
import re
import subprocess
import sysconfig

import pytest

from tests.support.manual import DOCS, blocks, neutral
from tests.support.rig import ROOT, clean_environment, free_port, library, process, program, wait_for

pytestmark = pytest.mark.slow


def says(output, quoted):
    """In a quotation, `...` stands for lines that are left out."""
    pattern = ".*".join(re.escape(part.strip()) for part in neutral(quoted).split("..."))
    return re.fullmatch(pattern, neutral(output))


def repeat_until_it_says(command, quoted, **terminal):
    outputs = []

    def answers():
        done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, **terminal)
        outputs.append(done.stdout + done.stderr)
        return says(outputs[-1], quoted)

    wait_for(answers, lambda: f"`{command}` to say\n{quoted}\nand not\n{outputs[-1]}")


def test_the_tutorial_leads_to_the_named_rank(tmp_path):
    library("torch")
    program("curl")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    ports = {"19870": free_port(), "19871": free_port()}
    environment = clean_environment(
        FR_EXPORTER_WEB_LISTEN_ADDRESS=f"127.0.0.1:{ports['19870']}",
        FR_EXPORTER_STALL_AFTER=2,
        FR_EXPORTER_LINGER=0,
        GLOO_SOCKET_IFNAME="lo",
        no_proxy="127.0.0.1",
    )
    environment["PATH"] = f"{sysconfig.get_path('scripts')}:{environment['PATH']}"
    terminal = {"cwd": tmp_path, "env": environment}
    install, *steps = blocks(DOCS / "tutorial.md")
    assert install.section == "Install"  # the tests' own environment stands in for that step
    with contextlib.ExitStack() as open_terminals:
        for step in steps:
            text = re.sub("|".join(ports), lambda port: str(ports[port[0]]), step.text)
            if step.language == "sh":
                own = {"FR_EXPORTER_STATS_DIR": str(tmp_path / "stats")} if " run " in text else {}
                command = ["bash", "-c", text]
                open_terminals.enter_context(process(command, cwd=tmp_path, env=environment | own))
            else:
                command, _, quoted = text.removeprefix("$ ").partition("\n")
                repeat_until_it_says(command, quoted, **terminal)
