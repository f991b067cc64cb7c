import os
import re
import subprocess
from unittest import mock

import pytest

from fr_exporter.cli.main import main
from tests.support.exporter import COMMAND
from tests.support.gloo import training
from tests.support.rig import clean_environment, program, wait_for
from tests.support.story import Story


def environment(home, variables):
    folders = {"FR_EXPORTER_DUMP_DIR": home / "dumps", "FR_EXPORTER_STATS_DIR": home / "stats"}
    return clean_environment(**folders | variables, NO_COLOR=1)


def findings_in(stdout, stderr):
    """Each finding with its fix on one line."""
    assert not stderr
    findings = re.sub(r"\n +fix:", " fix:", stdout).splitlines()
    assert all(" fix: " in line for line in findings if line.startswith(("FAIL", "warn")))
    return findings


def doctor(home, under=(), **variables):
    """Its exit status and its findings."""
    done = subprocess.run(
        [*under, *COMMAND, "doctor"], env=environment(home, variables), capture_output=True, text=True
    )
    return done.returncode, findings_in(done.stdout, done.stderr)


def says(findings, pattern):
    return any(re.search(pattern, line) for line in findings)


@pytest.fixture
def home(tmp_path):
    (tmp_path / "dumps").mkdir()
    return tmp_path


def test_a_sound_set_up_has_no_fault_and_is_left_as_it_was(home):
    Story(2).run().write(home / "dumps")
    before = sorted(home.rglob("*"))
    status, findings = doctor(home, under=[*COMMAND, "run", "--"], FR_EXPORTER_SERVICE_HOST="set by Kubernetes")
    assert (status, findings[-1]) == (0, "0 faults, 0 warnings")
    assert says(findings, "^ok .*holds 2 dumps")
    assert says(findings, "^ok .*the probe attaches")
    assert sorted(home.rglob("*")) == before


@pytest.mark.parametrize(
    ("variables", "finding"),
    [
        ({}, "warn .*no running rank has the probe.* fix: .*fr-exporter run"),
        ({"TORCH_FR_BUFFER_SIZE": "0"}, "FAIL .*turns the recorder off fix: set TORCH_FR_BUFFER_SIZE=2000"),
        ({"TORCH_NCCL_TRACE_BUFFER_SIZE": "2k"}, "FAIL .*not a number"),
        ({"TORCH_FR_BUFFER_SIZE": "2097152"}, "warn .*counts entries, not bytes"),
        ({"TORCH_NCCL_DUMP_ON_TIMEOUT": "0"}, "warn .*no dump"),
        ({"TORCH_NCCL_BLOCKING_WAIT": "1"}, "warn .*no watchdog"),
        ({"TORCH_FR_DUMP_TEMP_FILE": "{}/dumps"}, "FAIL .*is a prefix.* fix: .*/dumps/rank_"),
        ({"TORCH_FR_DUMP_TEMP_FILE": "{}/dumps/a/rank_"}, "FAIL .*will not create fix: mkdir -p .*/dumps/a"),
        ({"TORCH_FR_DUMP_TEMP_FILE": "{}/rank_"}, "FAIL .*not watched fix: add --dump-dir"),
        ({"FR_EXPORTER_DUMP_DIR": "{}/gone"}, "FAIL .*gone does not exist fix: mkdir"),
        ({"FR_EXPORTER_STATS_DIR": "/dev/null"}, "FAIL .*Not a directory"),
        ({"FR_EXPORTER_STALLAFTER": "5"}, "warn .*not a setting fix: rename it to FR_EXPORTER_STALL_AFTER"),
        ({"FR_EXPORTER_SAMPLE": "yes"}, "FAIL .*expected one of auto, on, off"),
        ({"FR_EXPORTER_WORKER": "0-1=unix:{}/{{rank}}"}, "FAIL .*control plane of ranks 0-1"),
        ({"FR_EXPORTER_WEB_CONFIG_FILE": "{}/web.yml"}, "FAIL .*web.yml: No such file"),
    ],
)
def test_each_fault_is_named_with_its_fix(variables, finding, home, capsys):
    with mock.patch.dict(os.environ, environment(home, {k: v.format(home) for k, v in variables.items()}), clear=True):
        status = main(["doctor"])
    findings = findings_in(*capsys.readouterr())
    assert says(findings, f"^{finding}"), findings
    assert status == finding.startswith("FAIL")


def test_permissions_and_damaged_stats_files_are_found(home):
    (Story(2).run().write(home / "dumps") / "rank_1").chmod(0)
    (home / "stats").mkdir()
    (home / "stats" / "old.frstats").write_bytes(b"not one")
    (home / "stats").chmod(0o555)
    powerless = [program("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    status, findings = doctor(home, under=powerless)
    assert status == 1
    assert says(findings, "^FAIL .*rank_1 cannot be read by user .* fix: .*fsGroup")
    assert says(findings, "^FAIL .*stats cannot be written by user")
    assert says(findings, "^FAIL .*old.frstats: not a stats file")


@pytest.mark.slow
def test_running_ranks_say_whether_their_recorder_is_on_and_where_they_will_dump(home):
    def per_rank(rank):
        return {2: {"TORCH_FR_BUFFER_SIZE": 0}, 1: {"TORCH_FR_DUMP_TEMP_FILE": home / "rank_"}}.get(rank, {})

    def diagnosed():
        findings[:] = doctor(home)[1]
        return all(says(findings, pattern) for pattern in expected)

    findings = []
    expected = (
        "^ok .*ranks 0-1: the probe is attached and the recorder is on",
        "^FAIL .*rank 2: the probe is attached, but the recorder is off fix: set TORCH_FR_BUFFER_SIZE",
        f"^warn .*rank 1: dumps will go to {home}, which is not watched",
    )
    with training(home, ranks=3, tp=1, per_rank=per_rank) as job:
        job.pid(2)
        wait_for(diagnosed, lambda: f"{expected} in {findings}", 60)
