"""The slower alerts, under promtool, with a sample every minute."""

from bisect import bisect
from itertools import accumulate

import yaml

from tests.rules.promtool import Batch, Case, alert, failures, selector
from tests.support.cluster import CHART, render

MINUTE = 60
batched = Batch(MINUTE)


def series(name, values, **labels):
    return {selector(name, {"namespace": "ml", "instance": "a:19870", "training_job": "llama"} | labels): values}


def listed(values):
    return " ".join(map(str, values))


def expect(given, firing, **options):
    return Case(given, {minute * MINUTE: alerts for minute, alerts in firing.items()}, **options)


def world(ranks, size=None):
    found = series("fr_world_info", "1x60", world="w", source="probe")
    found |= series("fr_world_size", f"{size or ranks}x60", world="w")
    found |= series("fr_world_state", "1x60", world="w", state="healthy")
    found |= series("fr_world_ranks", f"{ranks}x60", world="w", state="running")
    for rank in range(ranks):
        found |= series("fr_rank_info", "1x60", world="w", rank=rank, pod=f"pod-{rank}")
    return found


def cost(cause, values="0.3x60", **labels):
    return series("fr_slowdown_info", values, world="w", cause=cause, **labels)


def slowed(cause, **labels):
    return series("fr_world_slowdown_ratio", "_x4 1.6x55", world="w", cause=cause, **labels)


STRAGGLER = alert("PersistentStraggler", rank=2, pod="pod-2", cause="slow_gpu")


@batched
def test_a_slow_gpu_or_link_is_a_straggler_even_with_a_gap_in_its_measurement():
    yield expect(world(4) | cost("slow_gpu", "0.3x8 stale 0.3x50", rank=2), {14: [], 17: [STRAGGLER]})
    yield expect(world(4) | cost("slow_link", where="dp"), {17: [alert("PersistentStraggler", cause="slow_link")]})


@batched
def test_the_jobs_own_costs_and_a_small_one_are_no_straggler():
    delay = series("fr_straggler_delay_seconds_total", "0+20x60", world="w", rank=2)
    own = cost("data_loader", rank=2) | cost("heavy_stage") | cost("uneven_work")
    yield expect(world(4) | delay | own | cost("slow_gpu", "0.08x60", rank=1), {25: []})


@batched
def test_a_hubs_costs_outrank_the_sidecars():
    hub = {"instance": "hub:19870", "scope": "job"}
    given = world(4) | cost("slow_gpu", rank=1) | cost("slow_gpu", rank=2, **hub)
    given |= series("fr_world_info", "1x60", world="w", source="sidecars", **hub)
    yield expect(given | series("fr_world_state", "1x60", world="w", state="healthy", **hub), {20: [STRAGGLER]})


@batched
def test_a_lasting_slowdown_warns_once_with_the_cause_that_any_sidecar_knows():
    given = world(4) | slowed("unknown", instance="b:19870")
    yield expect(given, {3: [], 8: [alert("JobSlowedDown", cause="unknown")]})
    given = given | slowed("data_loader", where="read_shard (data.py:41)")
    yield expect(given, {3: [], 8: [alert("JobSlowedDown", cause="data_loader")]})


def cache(source, misses, rank=0):
    """`misses` is the total at each minute."""
    requests = [100_000 * (minute + 1) for minute in range(len(misses))]
    labels = {"world": "w", "rank": rank, "source": source}
    hits = series("fr_event_cache_hits_total", listed(r - m for r, m in zip(requests, misses, strict=True)), **labels)
    return hits | series("fr_event_cache_requests_total", listed(requests), **labels)


LEAK, WARM_UP = range(0, 300, 10), [0, 400, 900, 1000, *[1010] * 26]


@batched
def test_event_cache_misses_that_go_on():
    for source in ["counted", "reported", "estimated"]:
        yield expect(cache(source, LEAK) | cache(source, WARM_UP, rank=1), {14: [], 20: [alert("EventCacheMissing")]})


@batched
def test_event_cache_misses_of_warm_up_raise_nothing():
    yield expect(cache("counted", WARM_UP), {29: []})


@batched
def test_a_ranks_count_outranks_its_estimate_and_the_two_are_not_summed():
    yield expect(cache("counted", WARM_UP) | cache("estimated", LEAK), {29: []})
    slow = [0.7 * minute for minute in range(30)]
    yield expect(cache("counted", slow) | cache("reported", slow) | cache("estimated", slow), {29: []})


def syncs(**actors):
    """One sync a minute. Each actor has its times; the whole sync takes as long as the slowest."""

    def history(times, total, count, last, **labels):
        totals = [sum(times[: n + 1]) for n in range(len(times))]
        found = series(total, listed(totals), **labels) | series(count, f"1+1x{len(times) - 1}", **labels)
        return found | series(last, listed(times), **labels)

    whole = [max(times) for times in zip(*actors.values(), strict=True)]
    name = "fr_weight_sync"
    found = history(
        whole, f"{name}_duration_seconds_sum", f"{name}_duration_seconds_count", f"{name}_last_duration_seconds"
    )
    for actor, times in actors.items():
        totals = (f"{name}_actor_seconds_total", f"{name}_actor_syncs_total", f"{name}_actor_last_seconds")
        found |= history(times, *totals, actor=actor)
    return found | series(f"{name}_last_success_timestamp_seconds", f"0+60x{len(whole) - 1}")


SLOW = alert("WeightSyncSlow")


@batched
def test_an_actor_that_slows_down_is_named():
    given = syncs(a=[2] * 40, b=[2] * 30 + [9] * 10)
    yield expect(given, {35: [], 38: [SLOW, alert("WeightSyncUneven", actor="b")]})


@batched
def test_when_all_actors_slow_down_none_is_named():
    yield expect(syncs(a=[2] * 30 + [9] * 10, b=[1] * 30 + [4] * 10), {35: [], 38: [SLOW]})


@batched
def test_nothing_fires_for_an_actor_that_is_always_the_slowest_or_slow_once_or_negligibly_slower():
    for b in [[20] * 40, [2] * 30 + [9] + [2] * 9, [0.01] * 30 + [0.3] * 10]:
        yield expect(syncs(a=[2] * 40, b=b), {39: []})


def syncing(times, minutes, alive=True):
    """A learner that trains for 10 s and then syncs, which takes each of `times` in turn. It stops after the last."""
    ends = list(accumulate(10 + seconds for seconds in times))
    counts = [max(bisect(ends, minute * MINUTE), 1) for minute in range(minutes + 1)]
    columns = {
        "duration_seconds_count": counts,
        "duration_seconds_sum": [sum(times[:count]) for count in counts],
        "last_duration_seconds": [times[count - 1] for count in counts],
        "last_success_timestamp_seconds": [ends[count - 1] for count in counts],
    }
    columns["processes"] = [int(alive)] * len(counts)
    return {k: v for name, own in columns.items() for k, v in series(f"fr_weight_sync_{name}", listed(own)).items()}


TEN_MINUTES = [5] * 40


@batched
def test_syncs_that_become_three_times_slower_for_good_stay_reported():
    yield expect(syncing(TEN_MINUTES + [15] * 200, 60), {14: [], 19: [SLOW], 60: [SLOW]})


@batched
def test_syncs_of_which_three_in_four_are_ten_times_slower():
    yield expect(syncing(TEN_MINUTES + [50, 50, 50, 5] * 20, 60), {14: [], 22: [SLOW], 60: [SLOW]})
    yield expect(syncing([30] * 15 + [300, 300, 300, 30] * 4, 60), {14: [], 60: [SLOW]})


@batched
def test_one_slow_sync_in_ten_raises_nothing_and_a_recovery_ends_the_alert():
    yield expect(syncing(TEN_MINUTES + ([50] + [5] * 9) * 20, 60), {60: []})
    yield expect(syncing(TEN_MINUTES + [15] * 24 + [5] * 200, 60), {19: [SLOW], 25: [], 60: []})


@batched
def test_syncs_that_stop_while_their_process_lives():
    stopped = [alert("WeightSyncStopped")]
    yield expect(syncing(TEN_MINUTES, 60), {15: [], 16: stopped, 60: stopped})
    yield expect(syncing(TEN_MINUTES, 60, alive=False), {60: []})


@batched
def test_syncs_that_are_always_far_apart_have_not_stopped():
    yield expect(syncing([590] * 6, 60), {60: []})


@batched
def test_a_sync_that_does_not_end_names_the_actor_it_waits_for():
    since = series("fr_weight_sync_in_progress_since_timestamp_seconds", "0x10")
    awaited = series("fr_weight_sync_awaited_actor_seconds", "0+60x10", actor="engine-1")
    yield expect(since | awaited, {5: [], 6: [alert("WeightSyncStuck", actor="engine-1")]})
    yield expect(since, {5: [], 6: [alert("WeightSyncStuck")]})


@batched
def test_one_sync_after_another_is_not_stuck():
    yield expect(series("fr_weight_sync_in_progress_since_timestamp_seconds", "0+60x10"), {10: []})


@batched
def test_a_failed_sync_names_the_actors_of_the_latest_failure_alone():
    failed = series("fr_weight_sync_last_failure_timestamp_seconds", "_ _ 110 110 110 290x5")
    actor = series("fr_weight_sync_actor_last_failure_timestamp_seconds", "_ _ 110 110 110 stale", actor="engine-1")
    yield expect(failed | actor, {3: [alert("WeightSyncFailed", actor="engine-1")], 6: [alert("WeightSyncFailed")]})


@batched
def test_a_first_failure_is_reported_even_if_it_ends_the_pod_and_an_old_one_is_not():
    for name, labels, fired in [
        ("fr_weight_sync_last_failure_timestamp_seconds", {}, alert("WeightSyncFailed")),
        (
            "fr_planner_last_failure_timestamp_seconds",
            {"reason": "partition"},
            alert("PlannerFailed", reason="partition"),
        ),
    ]:
        yield expect(series(name, "_ _ 110 stale", **labels), {1: [], 2: [fired], 16: [fired], 18: []})
        yield expect(series(name, "-3600x10", **labels), {10: []})


@batched
def test_an_exporter_that_stays_down():
    ours = series("up", "1 1 0x10", app="fr-exporter", pod="a", training_job="")
    restarting = series("up", "1 0 1x10", app="fr-exporter", pod="b", instance="b:19870", training_job="")
    another = series("up", "0x12", app="other", pod="c", instance="c:80", training_job="")
    yield expect(
        ours | restarting | another, {3: [], 4: [alert("ExporterDown", pod="a")], 10: [alert("ExporterDown", pod="a")]}
    )


@batched
def test_a_hub_that_stays_down_or_is_no_longer_listed():
    def hub(values):
        return series("up", values, app="fr-exporter", hub="main", pod="hub", training_job="")

    yield expect(hub("1 1 0x10"), {3: [], 4: [alert("HubDown")]}, alone=True)
    yield expect(hub("1 1 stale"), {3: [], 4: [alert("HubDown")], 10: [alert("HubDown")]}, alone=True)
    yield expect(hub("1 0 1x10"), {5: []}, alone=True)


def test_the_chart_misses_a_hub_that_has_never_started(tmp_path):
    (resource,) = render(CHART, "--show-only=templates/prometheusrule.yaml", '--set-json=hub.shards={"a":{},"b":{}}')
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(resource["spec"]))
    given = series("up", "1x10", app="fr-exporter", hub="t-fr-exporter-hub-a")
    missed = expect(given, {3: [alert("HubDown", hub="t-fr-exporter-hub-b")]}, labels=["hub"], alone=True)
    assert failures({"missed": missed}, MINUTE, tmp_path / "rules.yml") == {}


@batched
def test_a_hub_that_cannot_list_or_reach_its_sidecars():
    well = series("fr_exporter_discovery_success", "1x20", source="a")
    well |= series("fr_exporter_sidecars", "5x20", state="answering")
    yield expect(well | series("fr_exporter_sidecars", "0 1 1 0x20", state="failing"), {12: []}, alone=True)
    failing = series("fr_exporter_sidecars", "2x20", state="failing")
    failing |= series("fr_exporter_discovery_success", "0x20", source="b")
    blind = [alert("HubBlind", reason=reason) for reason in ("sidecars", "discovery")]
    yield expect(well | failing, {9: [], 10: blind}, alone=True)


@batched
def test_an_exporter_that_answers_but_does_not_read_or_judge():
    given = series("fr_exporter_feed_age_seconds", "0 0 0+60x10", feed="dumps")
    given |= series("fr_exporter_unjudged_worlds", "0x6 1x6")
    stale, unjudged = (alert("ExporterStuck", reason=reason) for reason in ("stale_feed", "unjudged"))
    yield expect(given, {4: [], 5: [stale], 8: [stale, unjudged]})


@batched
def test_incidents_that_are_not_stored_or_acted_on():
    given = series("fr_exporter_incident_store_up", "1 1 0 0 1x30")
    given |= series("fr_exporter_actions_total", "0x5 1x30", action="notify", result="failed")
    given |= series("fr_exporter_actions_total", "0+1x35", action="on_hang", result="ok")
    store, notify = (alert("IncidentHandlingFailed", reason=reason) for reason in ("store", "notify"))
    yield expect(given, {1: [], 2: [store], 6: [notify], 25: []})


def sidecar(pod, ranks):
    labels = {"instance": f"{pod}:19870", "training_job": ""}
    found = series("fr_exporter_training_job_info", "1x20", instance=f"{pod}:19870")
    found |= series("fr_exporter_readable_inputs", "1x20", kind="stats", **labels)
    found |= series("fr_exporter_unreadable_files", "0x20", **labels)
    return found | series("fr_exporter_ranks", f"{ranks}x20", source="probe", **labels)


@batched
def test_an_exporter_that_is_blind():
    for reason, given in [
        ("no_probe", sidecar("a", 0)),
        ("no_probe", sidecar("a", 2) | world(2, size=4) | sidecar("b", 0)),
        ("recorder_off", series("fr_probe_ranks", "2x20", world="w", recorder="off")),
        ("dumps_invisible", series("fr_probe_invisible_dump_ranks", "2x20", world="w")),
        ("unreadable", sidecar("a", 2) | series("fr_exporter_unreadable_files", "1x20", training_job="")),
        ("unreadable", series("fr_exporter_unreadable_files", "1x20", training_job="")),
    ]:
        yield expect(given, {9: [], 11: [alert("ExporterBlind", reason=reason)]})


@batched
def test_a_pod_with_no_rank_is_not_blind_while_its_job_is_whole():
    given = sidecar("a", 2) | world(2) | sidecar("head", 0)
    given |= series("fr_probe_ranks", "2x20", world="w", recorder="on")
    given |= series("fr_probe_ranks", "0x20", world="w", recorder="off")
    yield expect(given | series("fr_probe_invisible_dump_ranks", "0x20", world="w"), {15: []})


@batched
def test_a_pod_without_a_probe_is_reported_within_two_minutes_and_only_once():
    def expected(values):
        return sidecar("a", 0) | series("fr_exporter_readable_inputs", values, kind="probe", training_job="")

    yield expect(expected("0x20"), {0: [], 1: [alert("ProbeMissing")], 15: [alert("ProbeMissing")]})
    yield expect(expected("0 stale"), {5: []})


@batched
def test_a_hub_whose_namespaces_are_overwritten():
    hub = {"world": "w", "scope": "job", "source": "sidecars"}
    yield expect(
        series("fr_world_info", "1x5", exported_namespace="team", **hub), {1: [alert("ScrapeLabelsRewritten")]}
    )
    yield expect(series("fr_world_info", "1x5", **hub), {1: []})
