"""Takes a framework's job through its faults, and checks what the exporter says of each."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from tests.support.exporter import Exporter, serve
from tests.support.gloo import Training
from tests.support.live import job_where, jobs_of, verdicts
from tests.support.rig import wait_for

FOLDER = Path(__file__).parent
_START_SECONDS = 500  # a framework takes long to import


def variables(home):
    return {"JOB_HOME": home / "job", "HF_HUB_OFFLINE": 1, "MASTER_ADDR": "127.0.0.1"}


def exporter_for(home):
    return serve(home, "--stall-after", "3")


@dataclass
class Watched:
    exporter: Exporter
    job: Training

    def has_started(self):
        wait_for(self._jobs, self.job.output, _START_SECONDS)

    def runs_healthily(self):
        def has_stepped():
            assert self.job.process.poll() is None, self.job.output()
            return any(own["state"] == "healthy" and (own["speed"] or {}).get("steps", 0) > 21 for own in self._jobs())

        wait_for(has_stepped, lambda: f"steps: {self._jobs()} {self.job.output()}", _START_SECONDS)

    def is_slowed_by_rank_1(self, cause, function=""):
        def has_the_cost(report):
            costs = report["speed"]["costs"] if report["speed"] else ()
            large = (cost for cost in costs if cost["share"] > 0.25 and function in str(cost["where"]))
            return any((cost["cause"], cost["ranks"]) == (cause, [1]) for cost in large)

        with self._ordered("slow"):
            wait_for(lambda: any(map(has_the_cost, self._jobs())), lambda: f"a cost: {self._jobs()}", 120)

    def pauses(self, order, rank, kind, function, library_call=None):
        """The pause is named for what it is, and then the job resumes."""
        with self._ordered(order):
            report = self._names(rank, kind, function, library_call)
        wait_for(lambda: all(own["outcome"] == "resumed" for own in self._incidents()), self._incidents, 60)
        return report

    def hangs(self):
        """Whatever paused before, this is a hang, at one line everywhere."""
        (self.job.home / "hang").touch()
        return self._names(1, "hang", "read_from_a_dead_server", None)

    def _names(self, rank, kind, function, library_call):
        def has_the_line(report):
            return any((own["where"] or {}).get("function") == function for own in report["culprits"])

        def is_of_the_kind(report):
            return has_the_line(report) and report["culprits"][0]["kind"] == kind

        report = job_where(self.exporter, self.job, is_of_the_kind, f"a {kind} in {function}")
        (culprit,) = report["culprits"]
        assert (culprit["rank"], culprit["cause"], report["waiting"]) == (rank, "absent", [1 - rank])
        file, line = Path(culprit["where"]["file"]), culprit["where"]["line"]
        assert file.parent == FOLDER
        place, call = f"{function} ({file.name}:", f", in {library_call}" if library_call else ""
        assert f"{place}{line})" in report["summary"]
        assert call in report["summary"]
        (finding,) = self.exporter.scrape().select("fr_rank_finding_info", role="culprit")
        assert finding.labels["where"].startswith(place)
        assert finding.labels["where"].endswith(f"){call}")
        page = self.exporter.get("/").decode()
        assert place in page
        assert call in page

        def is_recorded():
            recorded = [(c["function"], c["library_call"]) for own in self._incidents()[:1] for c in own["culprits"]]
            return recorded == [(function, library_call)] and place in verdicts(self.exporter)[-1]["summary"]

        wait_for(is_recorded, lambda: f"the line in {self._incidents()[:1]} and {verdicts(self.exporter)[-1]}", 30)
        return report

    @contextlib.contextmanager
    def _ordered(self, name):
        (self.job.home / name).touch()
        yield
        (self.job.home / name).unlink()

    def _jobs(self):
        return jobs_of(self.exporter)

    def _incidents(self):
        return json.loads(self.exporter.get("/api/v1/incidents"))["incidents"]
