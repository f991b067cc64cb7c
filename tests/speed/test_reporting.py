"""A simulated slow job from its stats sections to the API, the page, the metrics, the log and the incidents."""

import logging
from dataclasses import replace

import msgspec
import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.speed.policy import SpeedPolicy
from fr_exporter.cli.run.closing_lines import ClosingLines
from fr_exporter.incidents import schema
from fr_exporter.incidents.manager import IncidentManager, IncidentSettings
from fr_exporter.model.incident import Outcome
from fr_exporter.model.snapshot import Snapshot, View
from fr_exporter.model.verdict import Kind, State
from fr_exporter.monitor import speed as monitor
from fr_exporter.monitor.worlds import FeedTracker
from fr_exporter.recorder.live.steps import read_steps
from fr_exporter.report.document import report
from fr_exporter.report.speed import sentences
from fr_exporter.report.speed_charts import listed, part_names
from fr_exporter.web.history import evidence, history_page, incident_page
from fr_exporter.web.page import served_page
from fr_exporter.web.query import Query
from fr_exporter.web.selection import Selection
from tests.support.exporter import Scrape
from tests.support.pods import TestHub, deal
from tests.support.prometheus import exposition
from tests.support.slow_jobs import Job, Run, nothing, observed, on, running, slow_gpu


class Exporter:
    """Sees every rank of a simulated job, on the job's clock."""

    def __init__(self, job, name="llama", manager=None, began=1000.0):
        self.run, self.name, self.began = Run(job), name, began
        self.manager = manager or IncidentManager(IncidentSettings(), evidence, 0.0)
        self.listeners = [self.manager.update]
        self._tracker = FeedTracker(Policy(speed=SpeedPolicy(lasting_seconds=30)))

    def advance(self, seconds, *, ended=False, **changes):
        run = self.run
        run.job, until = run.job.but(**changes), run.now + seconds
        while run.now < until:
            reports = run.reports()
            seen = observed(reports, run.job.size, self.began + run.now, name=self.name, ended=ended)
            snapshot = Snapshot(taken_at=self.began + run.now, jobs=self._tracker.judge(View((seen,))).jobs)
            for listener in self.listeners:
                listener(snapshot)
        return self.manager.snapshot


def slowed(seconds=14, job=None, **changes):
    exporter = Exporter(job or Job(transfer=0.01, noise=0.002))
    exporter.advance(14)
    return exporter.advance(seconds, **changes)


def test_the_api_has_the_contracts_document_and_the_sentence():
    (job,) = report(slowed(loader=on({2}, 0.2)))["jobs"]
    speed = job["speed"]
    assert (job["state"], job["culprits"]) == ("healthy", [])
    assert (speed["step_seconds"], speed["usual_step_seconds"]) == pytest.approx((0.51, 0.31), abs=0.002)
    share = pytest.approx(0.39, abs=0.005)
    assert speed["costs"] == [
        {"cause": "data_loader", "ranks": [2], "share": share, "where": "read_shard (data.py:41)"}
    ]
    assert speed["summary"] == (
        "Steps take 0.51 s, up from 0.31. Rank 2 on gpu-1 waits for its DataLoader in read_shard (data.py:41), which "
        "costs 39% of each step."
    )
    assert job["summary"] == "s" + speed["summary"][1:-1]
    assert "num_workers" in job["next_step"]


def test_the_metrics_have_the_step_the_loss_and_the_ranks_that_stand_out():
    exporter = Exporter(Job(transfer=0.01, noise=0.002))
    exporter.advance(14)
    scrape = Scrape(exposition(exporter.advance(60, loader=on({2}, 0.2))).decode())
    count, total = (scrape.value(f"fr_step_duration_seconds_{name}") for name in ("count", "sum"))
    assert (count, total) == pytest.approx((exporter.run.step, exporter.run.now), rel=0.01)
    assert scrape.value("fr_step_usual_seconds") == pytest.approx(0.31, abs=0.002)
    lost = pytest.approx(total - 0.31 * count, rel=0.06)
    assert scrape.value("fr_step_lost_seconds_total", cause="data_loader") == lost
    # The steps since the last traced one, at most 6 s ago, are yet to be charged.
    assert scrape.value("fr_straggler_delay_seconds_total", rank=2) == pytest.approx(lost.expected - 1.2, abs=1.5)
    assert scrape.value("fr_step_lost_seconds_total", cause="slow_gpu") == 0
    cost = {"cause": "data_loader", "where": "read_shard (data.py:41)"}
    assert scrape.value("fr_slowdown_info", rank=2, node="gpu-1", **cost) == pytest.approx(0.39, abs=0.01)
    assert scrape.value("fr_world_slowdown_ratio", **cost) == pytest.approx(0.51 / 0.31, rel=0.01)
    waits = {s.labels["rank"]: s.value for s in scrape.select("fr_rank_step_share_ratio", part="communication")}
    assert waits == pytest.approx({"2": 0.02, "median": 0.41}, abs=0.01)

    ended = Scrape(exposition(exporter.advance(2, ended=True)).decode())
    assert not ended.select("fr_slowdown_info") + ended.select("fr_world_slowdown_ratio")


def test_speed_is_null_until_steps_have_been_seen():
    (job,) = FeedTracker(Policy()).judge(View((observed([], 4, 1000.0),))).jobs
    assert report(Snapshot(jobs=(job,)))["jobs"][0]["speed"] is None


@pytest.mark.parametrize(
    ("job", "changes", "headline", "colour"),
    [
        (Job(), {}, "Nothing is stuck", "healthy"),
        (Job(), {"loader": on(None, 0.305)}, "% longer than usual", "slow"),
        (Job(loader=on(None, 0.2)), {}, "to the DataLoader", "healthy"),
        (Job(loader=on(None, 0.025)), {}, "Nothing is stuck", "healthy"),
        (Job(work=slow_gpu({1}, 1.1)), {}, "to a slow GPU", "slow"),
    ],
)
def test_the_page_leads_with_a_large_cost_and_is_green_only_for_a_sound_job(job, changes, headline, colour):
    page = served_page(slowed(job=job, **changes), Query())
    assert page.partition("<h1>")[2].partition("</h1>")[0].endswith(headline)
    assert f'class="card verdict {colour}"' in page
    assert "Steps take" in page
    assert "<polyline" in page


def test_like_ranks_share_a_row_beside_their_own_stages_median_and_their_nodes_are_counted():
    (job,) = slowed(8, Job(replicas=10, stages=2, microbatches=1), loader=on({10, 12, 14}, 0.6)).jobs
    assert "Ranks 10, 12, 14 on gpu-5 and 2 other nodes wait for" in sentences(job, job.speed)
    assert [who for who, _ in listed(job.speed.split)] == ["ranks 10, 12, 14", "the median of stage 1"]
    assert list(part_names(job.speed.split)) == ["work", "data_loader", "communication"]


def test_a_line_of_the_jobs_stays_text_on_the_page(monkeypatch):
    monkeypatch.setattr("tests.support.slow_jobs.LINES", {"loader": ("<script>x</script>", "/a/<b>.py", 1)})
    page = served_page(slowed(loader=on(None, 0.2)), Query())
    assert "&lt;script&gt;x&lt;/script&gt; (&lt;b&gt;.py:1)" in page
    assert "<script>x" not in page


def test_the_log_says_each_change_once(caplog):
    exporter = Exporter(Job())
    exporter.listeners.append(monitor.SpeedLog().note)
    with caplog.at_level(logging.INFO, "fr_exporter.monitor.speed"):
        for changes in ({}, {"work": slow_gpu({3}, 1.6)}, {"work": Job().work}):
            exporter.advance(30, **changes)
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]
    assert "Rank 3 on gpu-1 has a slower GPU than its peers" in caplog.records[0].fields["summary"]


def test_the_jobs_log_ends_with_where_the_time_went(capsys):
    exporter = Exporter(Job(transfer=0, noise=0))
    exporter.listeners.append(ClosingLines(lambda job: True).note)
    exporter.advance(30)
    exporter.advance(30, loader=on({2}, 0.3))
    assert capsys.readouterr().err == ""
    exporter.advance(6, ended=True)
    steps, where, first, advice = capsys.readouterr().err.splitlines()
    assert steps.startswith("fr-exporter: The job took 16")
    assert steps.endswith("By the end a step took 0.60 s, up from 0.30.")
    assert where.startswith("fr-exporter: The time went to training (7")
    assert "the DataLoader (2" in where
    assert first == "fr-exporter: Fix this first: rank 2 on gpu-1 waits for its DataLoader in read_shard (data.py:41)."
    assert "num_workers" in advice


def test_a_lasting_slowdown_is_an_incident_that_is_never_acted_on(tmp_path):
    options = IncidentSettings(on_hang=("touch", str(tmp_path / "acted")))
    exporter = Exporter(Job(replicas=2, transfer=0), manager=IncidentManager(options, evidence, 0.0))
    followed = []
    exporter.manager.followers.append(lambda *shown: followed.append(shown))
    exporter.advance(14)
    assert exporter.advance(20, loader=on({1}, 0.3)).history.incidents == ()
    snapshot = exporter.advance(100)
    (incident,) = snapshot.history.incidents
    assert (incident.kind, incident.cause, incident.ended) == (Kind.SLOWDOWN, "data_loader", None)
    kept = exporter.manager.archive.evidence(incident.id)
    assert "The job has been slow for" in incident_page(snapshot, Selection(), incident, kept)
    assert "longer than usual" in kept

    snapshot = exporter.advance(20, loader=nothing)
    (incident,) = snapshot.history.incidents
    assert incident.outcome is Outcome.RESUMED
    assert incident.gpu_seconds_lost == pytest.approx(2 * 120 / 2, rel=0.06)
    assert (incident.paged, incident.done, followed, snapshot.history.nodes) == (None, frozenset(), [], ())
    assert not (tmp_path / "acted").exists()
    assert schema.decode(schema.encode(incident)) == incident


def test_a_slow_gpu_counts_against_its_node():
    manager = IncidentManager(IncidentSettings(), evidence, 0.0)
    for number, name in enumerate(("llama", "qwen")):
        exporter = Exporter(Job(), name, manager, began=1000.0 + 100 * number)
        exporter.advance(14)
        snapshot = exporter.advance(40, work=slow_gpu({3}, 1.5))
    assert [(node.name, node.jobs) for node in snapshot.history.nodes] == [("gpu-1", 2)]
    assert "has slowed 2 jobs" in history_page(snapshot, Selection())


@pytest.mark.logs_exceptions
def test_a_fault_in_the_analysis_of_speed_leaves_the_verdict(monkeypatch, caplog):
    exporter = Exporter(Job())
    exporter.advance(6)
    with monkeypatch.context() as patch:
        patch.setattr(monitor, "update", lambda *_: 1 / 0)
        (job,) = exporter.advance(6).jobs
    assert (job.verdict.state, job.speed) == (State.HEALTHY, None)
    assert caplog.text.count("cannot assess speed") == 1
    assert exporter.advance(6).jobs[0].speed


@pytest.mark.parametrize(
    "damage",
    [
        lambda section: section.replace(b'"segments":[[', b'"segments":[[1,'),
        lambda section: section.replace(b'"recent":[[', b'"recent":[[-'),
        lambda section: section.replace(b'"counts":[', b'"counts":[0,'),
        lambda section: section[:-20],
    ],
)
def test_a_damaged_section_is_refused(damage):
    section = Run(Job()).sections()[0]
    assert read_steps(section).traces
    with pytest.raises(ValueError, match=r"\w"):
        read_steps(damage(section))


class Cluster:
    """A simulated job in pods of two ranks, and their hub."""

    def __init__(self, job):
        self.run = Run(job)
        shares = [range(first, first + 2) for first in range(0, job.size, 2)]
        self.pods = deal([running(rank, 1000.0) for rank in range(job.size)], job.size, shares)
        self.hub = TestHub(self.pods)

    def advance(self, seconds, period, **changes):
        run = self.run
        run.job, until = run.job.but(**changes), run.now + seconds
        while run.now < until:
            for _ in range(period // 2):
                reports = run.reports()
            for pod in self.pods:
                pod.ranks = [running(rank.rank, 1000 + run.now) for rank in pod.ranks]
                pod.steps = tuple(reports[rank.rank] for rank in pod.ranks)
            job = self.hub.job(1000 + run.now)
        return job


@pytest.mark.parametrize("period", [2, 12])
def test_a_hub_gets_the_same_shares_however_seldom_it_polls(period):
    cluster = Cluster(Job(replicas=3, shards=2, layers=4))
    cluster.advance(48, period)
    speed = cluster.advance(48, period, work=slow_gpu({3}, 2)).speed
    (cost,) = speed.costs
    assert (cost.cause.value, cost.ranks) == ("slow_gpu", (3,))
    assert cost.share == pytest.approx(cluster.run.job.true_share(work=Job().work), abs=0.02)
    assert speed.lost_seconds[cost.cause] == pytest.approx(cost.share * 48, rel=0.3)
    assert speed.counted_here


def test_a_hub_fetches_each_step_about_once_and_waits_for_a_pod_that_misses_a_round():
    cluster = Cluster(Job(loader=on({0}, 0.2)))
    cluster.advance(40, 2)
    pod = cluster.pods[1]
    assert len(pod.answer(pod.queries[-1] or pod.queries[-2], 1000 + cluster.run.now)) < 1500
    cluster.pods[0].down = "does not answer"
    cluster.advance(8, 2)
    cluster.pods[0].down = ""
    speed = cluster.advance(4, 2).speed
    assert sum(speed.totals.counts) >= cluster.run.step - 10
    assert speed.lost_seconds[speed.costs[0].cause] == pytest.approx(0.4 * speed.totals.total, rel=0.05)


def test_a_sidecars_damaged_steps_cost_the_hub_no_verdict(caplog):
    cluster = Cluster(Job())
    cluster.advance(6, 2)
    pod = cluster.pods[0]
    for second in range(1, 6):
        pod.steps = tuple(msgspec.structs.replace(own, totals=replace(own.totals, counts=())) for own in pod.steps)
        job = cluster.hub.job(1000 + cluster.run.now + second / 2)
    assert (job.verdict.state, len(job.world.ranks)) == (State.HEALTHY, 4)
    assert caplog.text.count("cannot read a sidecar's steps") == 1
