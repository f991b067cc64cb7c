"""One job's weight syncs, CUDA event cache and TorchRec plans."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.board import JOB, NAMESPACE, SOURCES, board, variable
from grafana.panels import TOP, graph, heat, highest, listing, number

# A driver that only records has no world.
_ANY_RECORD = "fr_world_info|fr_weight_sync_in_progress|fr_planner_runs_total|fr_event_cache_requests_total"
_ONE_SOURCE = "Each rank counts once: by its count, else by what it reports, else by the estimate."


def build() -> Dashboard:
    def sync(name: str) -> str:
        return f"fr_weight_sync_{name}{{{JOB}}}"

    # Where several pods record, the latest sync is in the one that finished last.
    latest = f"and on (instance) topk(1, {sync('last_success_timestamp_seconds')})"
    syncs = [
        number(
            "Latest sync", "How long the latest whole sync took.", f"{sync('last_duration_seconds')} {latest}", unit="s"
        ),
        number(
            "Slowest actor",
            "The latest sync's slowest actor, and its time.",
            f"{sync('slowest_actor_seconds')} {latest}",
            unit="s",
            legend="{{actor}}",
            width=8,
        ),
        number(
            "Since the last success",
            "Time since a sync last succeeded.",
            f"time() - max({sync('last_success_timestamp_seconds')})",
            unit="s",
        ),
        number(
            "In progress for",
            "The age of the oldest sync now in progress.",
            f"time() - min({sync('in_progress_since_timestamp_seconds')})",
            unit="s",
        ),
        number("Failed syncs", "Since the job's pods started.", f"sum({sync('failures_total')})", alarm="red"),
        heat("Actors' times", "Every actor's time in every sync.", sync("actor_duration_seconds_bucket")),
        graph(
            "Mean, min, max and median",
            "Of the actors' times in the latest sync, exactly; and the whole sync.",
            "s",
            {
                "{{stat}}": f"max by (stat) ({sync('last_seconds')} {latest})",
                "whole sync": f"max({sync('last_duration_seconds')} {latest})",
            },
        ),
        graph(
            "Slowest actors",
            f"The {TOP} actors that took longest on average. Actors often differ by right.",
            "s",
            {"{{actor}}": highest(sync("actor_last_seconds"), "avg_over_time")},
            width=8,
        ),
        graph(
            "Actors against their own history",
            f"An actor's median time of the last five minutes over its usual time, for the {TOP} that slowed most.",
            "suffix:x",
            {"{{actor}}": highest(f"actor:fr_weight_sync_slowdown:ratio{{{JOB}}}")},
            width=8,
        ),
        listing(
            "Awaited actors",
            "The actors that a sync in progress still waits for.",
            sync("awaited_actor_seconds"),
            {"actor": "Actor", "Value": "Waited (s)", "instance": "Exporter"},
            width=8,
        ),
    ]
    requests, misses = (f"rank:fr_event_cache_{name}:rate5m{{{JOB}}}" for name in ("requests", "misses"))
    all_misses = f"({misses} or 0 * {requests})"
    cache = [
        graph(
            "Hit ratio",
            f"Over five minutes. It tends to 100%. {_ONE_SOURCE}",
            "percentunit",
            {
                "all ranks, {{source}}": f"1 - sum by (source) {all_misses} / (sum by (source) ({requests}) > 0)",
                "worst rank, {{source}}": f"1 - max by (source) ({all_misses} / ({requests} > 0))",
            },
            width=7,
        ).max(1),
        graph(
            "Misses by rank",
            f"New events each second, for the {TOP} worst ranks. Steady misses mean leaked work handles. {_ONE_SOURCE}",
            "ops",
            {"rank {{rank}}, {{source}}": highest(misses, "avg_over_time")},
            width=7,
        ),
        graph(
            "Largest pool",
            "Events that the rank with the most holds, in use or free, by each source.",
            "none",
            {"{{source}}": f"max by (source) (fr_event_cache_largest_pool_events{{{JOB}}})"},
            width=6,
        ),
        number(
            "Ranks with the cache off",
            "Each of their collectives creates and destroys its events.",
            f"sum(fr_event_cache_disabled_ranks{{{JOB}}})",
            alarm="orange",
        ).height(8),
    ]

    def plans(name: str, by: str = "planner, technique") -> str:
        # A job plans once as it starts, which increase() would miss, and a failure may end the pod.
        return f"sum by ({by}) (max_over_time(fr_planner_{name}{{{JOB}}}[$__range]))"

    planner = {"planner": "Planner", "technique": "Technique"}
    planning = [
        listing(
            "Plans",
            "Plans attempted by the pods seen in this time range.",
            plans("runs_total"),
            planner | {"Value": "Plans"},
            width=7,
        ),
        listing(
            "Failed plans",
            "Those that failed, by reason.",
            plans("failures_total", "planner, technique, reason"),
            planner | {"reason": "Reason", "Value": "Failures"},
            width=10,
        ),
        listing(
            "Planning time",
            "The mean time of a plan, failed or not.",
            f"{plans('duration_seconds_sum')} / {plans('duration_seconds_count')}",
            planner | {"Value": "Mean (s)"},
            width=7,
        ),
    ]
    return board(
        SOURCES,
        "One training job's weight syncs, CUDA event cache and TorchRec plans.",
        [variable("training_job", "Job", f'{{__name__=~"{_ANY_RECORD}", {NAMESPACE}}}', many=False)],
        JOB,
        {"Weight sync": syncs, "CUDA event cache": cache, "TorchRec planner": planning},
    )
