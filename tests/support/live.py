"""Reading an exporter's verdicts."""

from fr_exporter.model.rank import STARTING
from tests.support.rig import wait_for

STALL = ("--stall-after", "2")


def verdicts(exporter):
    """Every verdict so far, however brief."""
    return [line for line in exporter.log() if line["msg"] == "verdict"]


def ever_blamed(exporter):
    return {(culprit["rank"], culprit["cause"]) for line in verdicts(exporter) for culprit in line["culprits"]}


def only_job(exporter):
    (job,) = exporter.report()["jobs"]
    return job


def jobs_of(exporter):
    """Without ranks that are starting as they should: those show as a healthy job for a moment."""
    jobs = exporter.report()["jobs"]
    return [job for job in jobs if not (job["world"].startswith(STARTING) and job["state"] == "healthy")]


def wait_for_job(exporter, saying="", **wanted):
    """`saying` is part of the summary. An operation's name comes with a sample, which the first verdict may precede."""

    def found():
        jobs = (job for job in jobs_of(exporter) if saying in job["summary"])
        return next((job for job in jobs if wanted.items() <= job.items()), None)

    def missing():
        return f"{wanted} {saying}; the exporter says {exporter.report()} and logged {exporter.log()}"

    return wait_for(found, missing, 60)
