"""Recording rules and alerts for stragglers, the CUDA event cache and TorchRec's planner."""

from rules.promql import EXPORTER, JOB, RANK, WORLD
from rules.rule import WORLD_URL, alert, record

# A rank's sources measure the same requests, so only its best one is kept.
_CACHE_REQUESTS = f"""max by ({RANK}, source) (
    rate(fr_event_cache_requests_total{{source="counted"}}[5m])
    or ignoring (source) rate(fr_event_cache_requests_total{{source="reported"}}[5m])
    or ignoring (source) rate(fr_event_cache_requests_total{{source="estimated"}}[5m])
)"""

RULES = [
    # The share of time that the others lose to this rank. A hub measures it over the whole job. Otherwise it is what
    # the rank's exporter measures among the ranks in its sight, or how much less the rank waits than the median one.
    # Time in weight syncs is not its doing. Nearly every rank is last now and then, so under 1% is not recorded.
    record(
        "rank:fr_straggling:ratio_rate5m",
        f"""
        (
            max by ({RANK}) (
                rate(fr_straggler_delay_seconds_total{{scope="job"}}[5m])
                and on ({EXPORTER}) fr_world_state{{scope="job", state!="no_data"}}
                or on ({WORLD}) (
                    label_replace(rate(fr_straggler_delay_seconds_total{{scope=""}}[5m]), "measure", "delay", "", "")
                    or
                    quantile by ({WORLD}) (0.5, rate(fr_rank_waiting_seconds_total[5m]))
                    - on ({WORLD}) group_right () rate(fr_rank_waiting_seconds_total[5m])
                )
            )
            - on ({JOB}) group_left () (
                max by ({JOB}) (rate(fr_weight_sync_duration_seconds_sum[5m]))
                or 0 * group by ({JOB}) (fr_world_info)
            )
        ) > 0.01
        """,
    ),
    # Many slow ranks are a heavier pipeline stage, not stragglers. A hang has alerts of its own.
    alert(
        "PersistentStraggler",
        f"""
        (
            rank:fr_straggling:ratio_rate5m > @stragglerRatio@
            and on ({WORLD}) count by ({WORLD}) (
                rank:fr_straggling:ratio_rate5m > @stragglerRatio@
            ) <= 16
            unless on ({WORLD}) world:fr_ranks:count{{state="waiting"}}
        )
        * on ({RANK}) group_left (instance, pod, node, host) topk by ({RANK}) (1,
            fr_rank_info and on ({RANK}) rank:fr_straggling:ratio_rate5m
            or on ({RANK}) group by ({RANK}) (rank:fr_straggling:ratio_rate5m)
        )
        * on ({WORLD}) group_left (scope, page_url) topk by ({WORLD}) (1, world:fr_exporter:info)
        """,
        "Rank {{ $labels.rank }} costs {{ $labels.training_job }} {{ $value | humanizePercentage }} of its time.",
        after="@stragglerFor@",
        hidden=("scope", "page_url"),
        exporter_url=WORLD_URL,
    ),
    record("rank:fr_event_cache_requests:rate5m", _CACHE_REQUESTS),
    # Only for ranks that miss.
    record(
        "rank:fr_event_cache_misses:rate5m",
        f"""
        {_CACHE_REQUESTS}
        - max by ({RANK}, source) (rate(fr_event_cache_hits_total[5m])) > 0
        """,
    ),
    # Warm-up leaves the five-minute window well before this fires.
    alert(
        "EventCacheMissing",
        f"count by ({WORLD}) (60 * rank:fr_event_cache_misses:rate5m > @eventCacheMissesPerMinute@)",
        "{{ $value }} of {{ $labels.training_job }}'s ranks keep allocating CUDA events after warm-up.",
        after="@eventCacheFor@",
    ),
    # A failure often ends the pod, so this looks back.
    alert(
        "PlannerFailed",
        f"""
        time() - max by ({JOB}, planner, technique, reason) (
            last_over_time(fr_planner_last_failure_timestamp_seconds[15m])
        ) < 900
        """,
        "{{ $labels.planner }} found no plan for {{ $labels.training_job }}: {{ $labels.reason }}.",
    ),
]
