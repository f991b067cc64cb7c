"""What the tests of each release have in common."""

import contextlib
import json
import subprocess

from tests.support.exporter import COMMAND, Exporter, serve
from tests.support.live import STALL, ever_blamed, verdicts, wait_for_job, with_stacks
from tests.support.nogpu import JOB, torchrun
from tests.support.rig import free_port, program, wait_for

CAUSES = {
    "stuck": "absent",
    "gil": "unresponsive",
    "killed": "dead",
    "wrong_size": "mismatch",
    "wrong_op": "mismatch",
    "wrong_order": "deadlock",
}
RELEASABLE = ("stuck", "gil")
STUCK_LINE = next(n for n, line in enumerate(JOB.read_text().splitlines(), 1) if "the stuck line" in line)


@contextlib.contextmanager
def watched(torch, home, **flags):
    with serve(home, *STALL) as exporter, torch.job(home, **flags) as job:
        yield exporter, job


def named(exporter, job, fault, rank):
    """The report, once it has a culprit: it must be that rank alone."""
    job.fault(fault, rank)
    report = wait_for(
        lambda: next((own for own in exporter.report()["jobs"] if own["culprits"]), None),
        lambda: f"{fault} to be named; the exporter says {exporter.report()} and the job {job.output()}",
        60,
    )
    assert [(culprit["rank"], culprit["cause"]) for culprit in report["culprits"]] == [(rank, CAUSES[fault])], report
    return report


def pauses_are_no_hang(exporter, job):
    """A pause of all ranks is at most a standstill, and a declared one of a single rank blames nobody."""
    job.pause_all()
    wait_for(lambda: len(exporter.scrape().select("fr_rank_state", state="idle")) == job.ranks, "all to be idle", 60)
    job.release()
    job.fault("pause", 1)
    wait_for(lambda: len(exporter.scrape().select("fr_rank_state", state="waiting")) == job.ranks - 1, "waiters", 60)
    job.release()
    assert {line["state"] for line in verdicts(exporter)} <= {"healthy", "standstill"}, verdicts(exporter)


def blamed(exporter):
    """Every culprit so far."""
    current = {(c["rank"], c["cause"]) for job in exporter.report()["jobs"] for c in job["culprits"]}
    return ever_blamed(exporter) | current


def each_fault_is_named(exporter, job, *faults):
    """One after another in one job, so only the last may be for good."""
    expected = set()
    for number, fault in enumerate(faults):
        rank = (2 + number) % job.ranks
        named(exporter, job, fault, rank)
        expected.add((rank, CAUSES[fault]))
        if fault in RELEASABLE:
            job.release()
            wait_for_job(exporter, state="healthy")
    assert blamed(exporter) == expected
    assert "fr-exporter:" not in job.output()


def scenario(torch, home, name, **flags):
    return watched(torch, home, script=JOB.with_name("scenarios.py"), scenario=name, **flags)


def analysed(folder):
    done = subprocess.run([*COMMAND, "analyze", folder, "--json", *STALL], capture_output=True)
    return json.loads(done.stdout)["jobs"]


def shrinking(folder):
    """Variables for a machine on which `shrink_group` works."""
    library = folder / "shrink.so"
    subprocess.run([program("gcc"), "-shared", "-fPIC", JOB.with_name("shrink.c"), "-o", library], check=True)
    return {"LD_PRELOAD": library}


def a_users_run_names_the_stuck_line(home, version):
    """With no setting but an address and a short wait. Returns what the job printed."""
    address = f"127.0.0.1:{free_port()}"
    folders = {"FR_EXPORTER_STATS_DIR": home / "stats", "FR_EXPORTER_DUMP_DIR": home / "dumps"}
    flags = ("--serve", "--web.listen-address", address, *STALL)
    with torchrun(home, version, *flags, ranks=3, workload="ddp", variables=folders) as job:
        exporter = Exporter(address, None, None)
        job.advance()  # until then, a rank that imports DDP more slowly than its peers is rightly named
        wait_for_job(exporter, job, state="healthy", ranks_in_sight=3)
        report = with_stacks(exporter, named(exporter, job, "stuck", 2))
        assert report["culprits"][0]["now_in"]["line"] == STUCK_LINE
        job.release()
        job.finish()
    return job.output()
