"""Recording rules and alerts for slow jobs. None of them pages."""

from rules.promql import RANK, WORLD, chosen
from rules.rule import WORLD_URL, alert, record

_WITH_PAGE = f"* on ({WORLD}) group_left (scope, page_url) topk by ({WORLD}) (1, world:fr_exporter:info)"
# A cost is measured anew after each change of pace, and a short gap must not restart the alert's wait.
_HARDWARE = 'max_over_time(fr_slowdown_info{cause=~"slow_gpu|slow_link"}[2m])'
_EXPLAINED = chosen('fr_world_slowdown_ratio{cause!="unknown"}')

RULES = [
    # The share of time that the others lose to this rank. Most ranks are last now and then, so under 1% is left out.
    record(
        "rank:fr_straggling:ratio_rate5m",
        f"max by ({RANK}) {chosen('rate(fr_straggler_delay_seconds_total[5m])')} > 0.01",
    ),
    alert(
        "PersistentStraggler",
        f"""
        (max by ({RANK}, cause, node) {chosen(_HARDWARE)} > @stragglerRatio@)
        * on ({RANK}) group_left (instance, pod, host) topk by ({RANK}) (1,
            fr_rank_info and on ({RANK}) {_HARDWARE}
            or on ({RANK}) group by ({RANK}) ({_HARDWARE})
        )
        {_WITH_PAGE}
        """,
        '{{ if eq $labels.cause "slow_gpu" }}A slow GPU{{ else }}A slow link{{ end }}'
        "{{ if $labels.rank }} of rank {{ $labels.rank }}{{ end }}{{ if $labels.node }} on {{ $labels.node }}{{ end }} "
        "costs {{ $labels.training_job }} {{ $value | humanizePercentage }} of its time.",
        after="@stragglerFor@",
        hidden=("scope", "page_url"),
        exporter_url=WORLD_URL,
    ),
    # Without a hub, every sidecar sees the slowdown, and only the one with the slow rank knows its cause.
    alert(
        "JobSlowedDown",
        f"""
        max by ({WORLD}, cause, where) (
            topk by ({WORLD}) (1, {_EXPLAINED})
            or on ({WORLD}) topk by ({WORLD}) (1, {chosen("fr_world_slowdown_ratio")})
        )
        {_WITH_PAGE}
        """,
        'Steps of {{ $labels.training_job }} take {{ $value | printf "%.2f" }} times as long as usual. '
        "The cause is {{ $labels.cause }}{{ if $labels.where }}, in {{ $labels.where }}{{ end }}.",
        after="1m",
        hidden=("scope", "page_url", "where"),
        exporter_url=WORLD_URL,
    ),
]
