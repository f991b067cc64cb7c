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


def job_where(exporter, job, condition, what):
    """Waits for a job's report that meets the condition. If none comes, the output of `job`, if any, is shown too."""

    def missing():
        output = f", and the job wrote {job.output()}" if job else ""
        logged = f" and logged {exporter.log()}" if exporter.log_file else ""
        return f"{what}; the exporter says {exporter.report()}{logged}{output}"

    return wait_for(lambda: next(filter(condition, jobs_of(exporter)), None), missing, 60)


def wait_for_job(exporter, job=None, *, saying="", **wanted):
    """`saying` is part of the summary. An operation's name comes with a sample, which the first verdict may precede."""

    def fits(report):
        return saying in report["summary"] and wanted.items() <= report.items()

    return job_where(exporter, job, fits, f"{wanted} {saying}")


def with_stacks(exporter, report):
    """The same verdict, once it says where each culprit is. A stack is published apart from the counters that name a
    rank, and a hub has to ask for it, so the first report of a culprit may lack it."""

    def culprits(own):
        return own["world"], [(culprit["rank"], culprit["cause"]) for culprit in own["culprits"]]

    def is_whole(later):
        return culprits(later) == culprits(report) and all(culprit["now_in"] for culprit in later["culprits"])

    return report if is_whole(report) else job_where(exporter, None, is_whole, f"the stacks of {culprits(report)}")
