"""Recording rules and alerts for the CUDA event cache and TorchRec's planner."""

from rules.promql import JOB, RANK, WORLD
from rules.rule import alert, record

# A rank's sources measure the same requests, so only its best one is kept.
_CACHE_REQUESTS = f"""max by ({RANK}, source) (
    rate(fr_event_cache_requests_total{{source="counted"}}[5m])
    or ignoring (source) rate(fr_event_cache_requests_total{{source="reported"}}[5m])
    or ignoring (source) rate(fr_event_cache_requests_total{{source="estimated"}}[5m])
)"""

RULES = [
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
