"""The checks on gpu_job.py, for any release, by one exporter or through a hub."""

import contextlib
import time
from pathlib import Path

from fr_exporter.view import schema
from tests.hub.test_serving import hub_of
from tests.support.exporter import serve
from tests.support.live import STALL, ever_blamed, job_where
from tests.support.rig import wait_for

JOB = Path(__file__).with_name("gpu_job.py")
STUCK_LINE, GIL_LINE = (
    next(n for n, line in enumerate(JOB.read_text().splitlines(), 1) if words in line)
    for words in ("the stuck line", "the line that holds the GIL")
)


@contextlib.contextmanager
def watched(torch, home, **flags):
    with watched_by_all(torch, home, **flags) as (exporters, job):
        yield exporters[-1], job


@contextlib.contextmanager
def watched_by_all(torch, home, *, hub=False, holds=(), **flags):
    """The hub comes last, and rank 2 then has a sidecar to itself. No exporter may ever blame another rank."""
    (home / "job").mkdir(parents=True)
    for call in holds:
        (home / f"job/hold-{call}").touch()
    with contextlib.ExitStack() as stack:
        if hub:
            exporters = [stack.enter_context(serve(home / pod, *STALL, "--pod", pod)) for pod in "ab"]
            exporters.append(stack.enter_context(hub_of(home, *(sidecar.address for sidecar in exporters))))
            flags["per_rank"] = lambda rank: {"FR_EXPORTER_STATS_DIR": home / "ab"[rank == 2] / "stats"}
        else:
            exporters = [stack.enter_context(serve(home, *STALL))]
        job = stack.enter_context(torch.job(home, script=JOB, **flags))
        yield exporters, job
        for exporter in exporters:
            assert {rank for rank, _ in ever_blamed(exporter)} <= {2}, exporter.log()
            assert not [line for line in exporter.log() if line["level"] == "error"]
        assert "fr-exporter:" not in job.output()


def named(exporter, job, cause, late_for=None):
    def is_named(report):
        return [(c["rank"], c["cause"], c["late_for"]) for c in report["culprits"]] == [(2, cause, late_for)]

    report = job_where(exporter, job, is_named, f"rank 2 to be {cause}")
    assert b"ank 2" in exporter.get("/")
    if cause == "absent":
        assert report["culprits"][0]["now_in"]["line"] == STUCK_LINE
    return report


def recovers(exporter, job):
    job.advance()
    job_where(exporter, job, lambda report: report["state"] == "healthy" and not report["standstill"], "health")


def late_rank_is_named(exporter, job, *calls):
    for call in calls:
        named(exporter, job, "absent", call)
        assert exporter.scrape().value("fr_rank_late", rank=2, call=call) == 1
        (job.home / f"hold-{call}").unlink()


def stuck_rank_is_named(exporter, job):
    job.fault("stuck")
    report = named(exporter, job, "absent")
    job.release()
    recovers(exporter, job)
    return report


def silent_rank_is_named_with_its_line(exporter, job):
    job.fault("gil")
    named(exporter, job, "unresponsive")
    job_where(exporter, job, lambda own: f"it is in train (gpu_job.py:{GIL_LINE})" in own["summary"], "the line")
    job.release()
    recovers(exporter, job)


def sidecar_shows_no_health_and_its_detail_rests(sidecar, job):
    """Only a detail that stays the same spares the hub from fetching it at every poll."""
    report = job_where(sidecar, job, lambda own: own["state"] != "healthy", "the sidecar not to say healthy")
    query, seen = f"{schema.PATH}?want={schema.Want(schema.world_id(report['name'], report['world']), 0, 128)}", {}

    def rests():
        (part,) = schema.decode_reply(sidecar.get(query)).parts
        return part.pulses[0].seen_at - seen.setdefault(part.stamp, part.pulses[0].seen_at) > 5

    wait_for(rests, lambda: f"one stamp to last; there were {len(seen)}", 30)


def hung_gpu_is_named(exporter, job, fault="gpu"):
    job.fault(fault)
    report = named(exporter, job, "frozen")
    assert (report["waiting"], report["suspects"]) == ([0, 1, 3], [])
    assert "network" not in report["next_step"]
    return report


def hung_gpu_goes_unnamed(exporter, job, reason):
    job.fault("gpu")
    report = job_where(exporter, job, lambda own: reason in own["summary"], "the reason")
    assert (report["state"], report["culprits"]) == ("stalled", [])


def standstill_is_reported(exporter, job):
    job.advance()
    (job.home / "all-stuck").touch()
    report = job_where(exporter, job, lambda own: len((own["standstill"] or {}).get("ranks", ())) == 4, "a standstill")
    assert (report["state"], report["suspects"]) == ("standstill", [])
    assert "every rank has stood still for" in report["summary"]
    assert exporter.scrape().value("fr_world_standstill_seconds", where=f"wait_while (gpu_job.py:{STUCK_LINE})") >= 2
    (job.home / "all-stuck").unlink()
    recovers(exporter, job)


def odd_stack_is_suspected(exporter, job):
    (job.home / "all-unseen").touch()
    report = job_where(exporter, job, lambda own: own["suspects"] and len(own["waiting"]) == 3, "a suspect")
    assert (report["state"], report["suspects"], report["culprits"]) == ("stalled", [2], [])
    assert f"gpu_job.py:{STUCK_LINE}" in report["summary"]
    (job.home / "all-unseen").unlink()
    recovers(exporter, job)


def delays(exporter):
    scrape = exporter.scrape()
    return [scrape.value("fr_straggler_delay_seconds_total", rank=rank) for rank in range(4)]


def no_rank_stands_out(exporter, job):
    """On a busy machine the ranks do hold each other up a little."""
    job.wait_for(lambda: None not in delays(exporter), "every rank to be measured")
    before, began = delays(exporter), time.monotonic()
    job.advance(300)
    added = [now - then for now, then in zip(delays(exporter), before, strict=True)]
    assert max(added) < 0.1 * (time.monotonic() - began), added


def straggler_stands_out(exporter, job, fault):
    """Returns its share of the delay."""
    job.wait_for(lambda: None not in delays(exporter), "every rank to be measured")
    before = delays(exporter)
    job.fault(fault)
    wait_for(lambda: delays(exporter)[2] > before[2] + 5, lambda: f"rank 2 to delay the others: {delays(exporter)}", 90)
    added = [now - then for now, then in zip(delays(exporter), before, strict=True)]
    assert added[2] >= 0.9 * sum(added), added
    job.release()
    return added[2] / sum(added)
