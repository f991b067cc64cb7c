"""The slower alerts, under promtool, with a sample every minute."""

import pytest
import yaml

from tests.rules.promtool import alert, check, selector
from tests.support.cluster import CHART, render

MINUTE = 60


def series(name, values, **labels):
    return {selector(name, {"namespace": "ml", "instance": "a:19870", "training_job": "llama"} | labels): values}


def listed(values):
    return " ".join(map(str, values))


@pytest.fixture
def expect(tmp_path):
    return lambda given, firing: check(tmp_path, given, {m * MINUTE: a for m, a in firing.items()}, step=MINUTE)


def world(ranks, size=None):
    found = series("fr_world_info", "1x60", world="w", source="probe")
    found |= series("fr_world_size", f"{size or ranks}x60", world="w")
    found |= series("fr_world_last_seen_timestamp_seconds", "0+60x60", world="w")
    found |= series("fr_world_ranks", f"{ranks}x60", world="w", state="running")
    for rank in range(ranks):
        found |= series("fr_rank_info", "1x60", world="w", rank=rank, pod=f"pod-{rank}")
    return found


def per_rank(name, seconds_a_minute):
    found = world(len(seconds_a_minute))
    for rank, seconds in enumerate(seconds_a_minute):
        found |= series(name, f"0+{seconds}x60", world="w", rank=rank)
    return found


STRAGGLER = alert("PersistentStraggler", rank=2, pod="pod-2")


def test_a_rank_that_keeps_causing_delay_is_a_straggler(expect):
    expect(per_rank("fr_straggler_delay_seconds_total", [0, 1, 20, 0]), {14: [], 20: [STRAGGLER]})


def test_across_pods_the_straggler_is_the_rank_that_waits_least(expect):
    expect(per_rank("fr_rank_waiting_seconds_total", [30, 31, 5, 29]), {14: [], 20: [STRAGGLER]})


@pytest.mark.parametrize("waits", [[30, 31, 28, 29], [30] * 40 + [5] * 20], ids=["even", "a heavier stage"])
def test_no_straggler(expect, waits):
    expect(per_rank("fr_rank_waiting_seconds_total", waits), {25: []})


def test_a_hubs_measure_of_delay_outranks_the_sidecars(expect):
    """Rank 1's pod sees it arrive late, and only the hub sees that it had waited for rank 2."""
    hub = {"world": "w", "instance": "hub:19870", "scope": "job"}
    given = per_rank("fr_straggler_delay_seconds_total", [0, 20, 0, 0])
    given |= series("fr_world_info", "1x60", source="sidecars", **hub)
    given |= series("fr_world_last_seen_timestamp_seconds", "0+60x60", **hub)
    expect(given | series("fr_straggler_delay_seconds_total", "0+20x60", rank=2, **hub), {14: [], 20: [STRAGGLER]})


def test_the_rank_that_sends_the_weights_is_no_straggler(expect):
    syncs = series("fr_weight_sync_duration_seconds_sum", "0+24x60", instance="driver:19870")
    expect(per_rank("fr_rank_waiting_seconds_total", [5, 30, 31, 29]) | syncs, {25: []})


def cache(source, misses, rank=0):
    """`misses` is the total at each minute."""
    requests = [100_000 * (minute + 1) for minute in range(len(misses))]
    labels = {"world": "w", "rank": rank, "source": source}
    hits = series("fr_event_cache_hits_total", listed(r - m for r, m in zip(requests, misses, strict=True)), **labels)
    return hits | series("fr_event_cache_requests_total", listed(requests), **labels)


LEAK, WARM_UP = range(0, 300, 10), [0, 400, 900, 1000, *[1010] * 26]


@pytest.mark.parametrize("source", ["counted", "reported", "estimated"])
def test_event_cache_misses_that_go_on(expect, source):
    expect(cache(source, LEAK) | cache(source, WARM_UP, rank=1), {14: [], 20: [alert("EventCacheMissing")]})


def test_event_cache_misses_of_warm_up_raise_nothing(expect):
    expect(cache("counted", WARM_UP), {29: []})


def test_a_ranks_count_outranks_its_estimate_and_the_two_are_not_summed(expect):
    expect(cache("counted", WARM_UP) | cache("estimated", LEAK), {29: []})
    slow = [0.7 * minute for minute in range(30)]
    expect(cache("counted", slow) | cache("reported", slow) | cache("estimated", slow), {29: []})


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


def test_an_actor_that_slows_down_is_named(expect):
    given = syncs(a=[2] * 40, b=[2] * 30 + [9] * 10)
    expect(given, {34: [], 36: [SLOW, alert("WeightSyncUneven", actor="b")]})


def test_when_all_actors_slow_down_none_is_named(expect):
    expect(syncs(a=[2] * 30 + [9] * 10, b=[1] * 30 + [4] * 10), {34: [], 36: [SLOW]})


@pytest.mark.parametrize(
    "b",
    [[20] * 40, [2] * 30 + [9] + [2] * 9, [0.01] * 30 + [0.3] * 10],
    ids=["always the slowest", "slow once", "slower but negligible"],
)
def test_nothing_fires_for_an_actor_that_is(expect, b):
    expect(syncs(a=[2] * 40, b=b), {39: []})


def test_a_sync_that_does_not_end_names_the_actor_it_waits_for(expect):
    since = series("fr_weight_sync_in_progress_since_timestamp_seconds", "0x10")
    awaited = series("fr_weight_sync_awaited_actor_seconds", "0+60x10", actor="engine-1")
    expect(since | awaited, {5: [], 6: [alert("WeightSyncStuck", actor="engine-1")]})
    expect(since, {5: [], 6: [alert("WeightSyncStuck")]})


def test_one_sync_after_another_is_not_stuck(expect):
    expect(series("fr_weight_sync_in_progress_since_timestamp_seconds", "0+60x10"), {10: []})


@pytest.mark.parametrize(
    ("name", "labels", "fired"),
    [
        ("fr_weight_sync_last_failure_timestamp_seconds", {}, alert("WeightSyncFailed")),
        (
            "fr_planner_last_failure_timestamp_seconds",
            {"reason": "partition"},
            alert("PlannerFailed", reason="partition"),
        ),
    ],
)
def test_a_first_failure_is_reported_even_if_it_ends_the_pod_and_an_old_one_is_not(expect, name, labels, fired):
    expect(series(name, "_ _ 110 stale", **labels), {1: [], 2: [fired], 16: [fired], 18: []})
    expect(series(name, "-3600x10", **labels), {10: []})


def test_an_exporter_that_stays_down(expect):
    ours = series("up", "1 1 0x10", app="fr-exporter", pod="a", training_job="")
    restarting = series("up", "1 0 1x10", app="fr-exporter", pod="b", instance="b:19870", training_job="")
    another = series("up", "0x12", app="other", pod="c", instance="c:80", training_job="")
    expect(
        ours | restarting | another, {3: [], 4: [alert("ExporterDown", pod="a")], 10: [alert("ExporterDown", pod="a")]}
    )


def test_a_hub_that_stays_down_or_is_no_longer_listed(expect):
    def hub(values):
        return series("up", values, app="fr-exporter", hub="main", pod="hub", training_job="")

    expect(hub("1 1 0x10"), {3: [], 4: [alert("HubDown")]})
    expect(hub("1 1 stale"), {3: [], 4: [alert("HubDown")], 30: [alert("HubDown")]})
    expect(hub("1 0 1x10"), {10: []})


def test_the_chart_misses_a_hub_that_has_never_started(tmp_path):
    (resource,) = render(CHART, "--show-only=templates/prometheusrule.yaml", '--set-json=hub.shards={"a":{},"b":{}}')
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(resource["spec"]))
    given = series("up", "1x10", app="fr-exporter", hub="t-fr-exporter-hub-a")
    firing = {3 * MINUTE: [alert("HubDown", hub="t-fr-exporter-hub-b")]}
    check(tmp_path, given, firing, step=MINUTE, rules=tmp_path / "rules.yml", labels=["hub"])


def test_a_hub_that_cannot_list_or_reach_its_sidecars(expect):
    well = series("fr_exporter_discovery_success", "1x20", source="a")
    well |= series("fr_exporter_sidecars", "5x20", state="answering")
    expect(well | series("fr_exporter_sidecars", "0 1 1 0x20", state="failing"), {15: []})
    failing = series("fr_exporter_sidecars", "2x20", state="failing")
    failing |= series("fr_exporter_discovery_success", "0x20", source="b")
    expect(well | failing, {9: [], 10: [alert("HubBlind", reason=reason) for reason in ("sidecars", "discovery")]})


def test_an_exporter_that_answers_but_does_not_read_or_judge(expect):
    given = series("fr_exporter_feed_age_seconds", "0 0 0+60x10", feed="dumps")
    given |= series("fr_exporter_unjudged_worlds", "0x6 1x6")
    stale, unjudged = (alert("ExporterStuck", reason=reason) for reason in ("stale_feed", "unjudged"))
    expect(given, {4: [], 5: [stale], 8: [stale, unjudged]})


def test_incidents_that_are_not_stored_or_acted_on(expect):
    given = series("fr_exporter_incident_store_up", "1 1 0 0 1x30")
    given |= series("fr_exporter_actions_total", "0x5 1x30", action="notify", result="failed")
    given |= series("fr_exporter_actions_total", "0+1x35", action="on_hang", result="ok")
    store, notify = (alert("IncidentHandlingFailed", reason=reason) for reason in ("store", "notify"))
    expect(given, {1: [], 2: [store], 6: [notify], 25: []})


def sidecar(pod, ranks):
    labels = {"instance": f"{pod}:19870", "training_job": ""}
    found = series("fr_exporter_training_job_info", "1x20", instance=f"{pod}:19870")
    found |= series("fr_exporter_readable_inputs", "1x20", kind="stats", **labels)
    found |= series("fr_exporter_unreadable_files", "0x20", **labels)
    return found | series("fr_exporter_ranks", f"{ranks}x20", source="probe", **labels)


@pytest.mark.parametrize(
    ("reason", "given"),
    [
        ("no_probe", sidecar("a", 0)),
        ("no_probe", sidecar("a", 2) | world(2, size=4) | sidecar("b", 0)),
        ("recorder_off", series("fr_probe_ranks", "2x20", world="w", recorder="off")),
        ("dumps_invisible", series("fr_probe_invisible_dump_ranks", "2x20", world="w")),
        ("unreadable", sidecar("a", 2) | series("fr_exporter_unreadable_files", "1x20", training_job="")),
        ("unreadable", series("fr_exporter_unreadable_files", "1x20", training_job="")),
    ],
)
def test_an_exporter_that_is_blind(expect, reason, given):
    expect(given, {9: [], 11: [alert("ExporterBlind", reason=reason)]})


def test_a_pod_with_no_rank_is_not_blind_while_its_job_is_whole(expect):
    given = sidecar("a", 2) | world(2) | sidecar("head", 0)
    given |= series("fr_probe_ranks", "2x20", world="w", recorder="on")
    given |= series("fr_probe_ranks", "0x20", world="w", recorder="off")
    expect(given | series("fr_probe_invisible_dump_ranks", "0x20", world="w"), {15: []})
