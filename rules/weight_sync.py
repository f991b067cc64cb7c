"""The recording rule and the alerts for weight syncs."""

from rules.promql import JOB
from rules.rule import alert, record
from rules.verdict import CODES

_PAGE = "http://{{ $labels.instance }}/"


def _slowdown(last: str, total: str, count: str, window: str) -> str:
    """The median of recent syncs over the usual time, which is the lowest that the mean has been in three hours.

    The present mean would catch up with a lasting slowdown within minutes. A mean counts from five syncs on."""
    mean = f"({total} - {last} > 0) / ({count} - 1 >= 5)"
    return f"""quantile_over_time(0.5, {last}[{window}]) / (
        min_over_time(({mean})[3h:1m])
        or {mean}
    )"""


def _whole_slowdown(window: str) -> str:
    name = "fr_weight_sync_duration_seconds"
    return f"""
        {_slowdown("fr_weight_sync_last_duration_seconds", f"{name}_sum", f"{name}_count", window)}
        > @weightSyncSlowdown@
        and quantile_over_time(0.5, fr_weight_sync_last_duration_seconds[{window}]) > @weightSyncMinSeconds@
    """


_ACTOR = "fr_weight_sync_actor"
_SUCCEEDED = "fr_weight_sync_last_success_timestamp_seconds"

RULES = [
    record(
        "actor:fr_weight_sync_slowdown:ratio",
        f"""
        {_slowdown(f"{_ACTOR}_last_seconds", f"{_ACTOR}_seconds_total", f"{_ACTOR}_syncs_total", "5m")}
        and changes({_ACTOR}_syncs_total[30m]) > 0
        """,
    ),
    # The longer window is for syncs that take minutes, of which one quick one would fill the shorter.
    alert(
        "WeightSyncSlow",
        f"""
        max by ({JOB}, instance) (
            (
                {_whole_slowdown("5m")}
                or
                {_whole_slowdown("30m")}
            )
            and time() - {_SUCCEEDED} < 1800
        )
        """,
        'Weight syncs of {{ $labels.training_job }} take {{ printf "%.1f" $value }} times as long as they did.',
        after="@weightSyncFor@",
        exporter_url=_PAGE,
    ),
    # Actors differ by right, so each is held to its own history. Where all have slowed alike, none is named.
    alert(
        "WeightSyncUneven",
        f"""
        max by ({JOB}, instance, actor) (
            actor:fr_weight_sync_slowdown:ratio
            > on ({JOB}) group_left () (
                clamp_min(min by ({JOB}) (actor:fr_weight_sync_slowdown:ratio), 1) * @weightSyncSlowdown@
            )
            and quantile_over_time(0.5, {_ACTOR}_last_seconds[5m]) > @weightSyncMinSeconds@
        )
        """,
        'Actor {{ $labels.actor }} of {{ $labels.training_job }} takes {{ printf "%.1f" $value }} times as long to '
        "sync as it did.",
        after="@weightSyncFor@",
        exporter_url=_PAGE,
    ),
    alert(
        "WeightSyncStuck",
        f"""
        max by ({JOB}, instance, actor) (
            fr_weight_sync_awaited_actor_seconds
            or ignoring (actor) (time() - fr_weight_sync_in_progress_since_timestamp_seconds)
        ) > @weightSyncStuckSeconds@
        """,
        "A weight sync of {{ $labels.training_job }} has waited {{ $value | humanizeDuration }}"
        "{{ with $labels.actor }} for actor {{ . }}{{ end }}.",
        exporter_url=_PAGE,
    ),
    # Each step in the time of the last success is the gap between two syncs. A hang has alerts of its own.
    alert(
        "WeightSyncStopped",
        f"""
        time() - max by ({JOB}) ({_SUCCEEDED}) > @weightSyncStuckSeconds@
        > 3 * avg_over_time((max by ({JOB}) ({_SUCCEEDED}) - max by ({JOB}) ({_SUCCEEDED} offset 1m) > 0)[6h:1m])
        and on ({JOB}) fr_weight_sync_processes > 0
        unless on ({JOB}) fr_weight_sync_in_progress > 0
        unless on ({JOB}) world:fr_state:code >= {CODES["stalled"]}
        """,
        "{{ $labels.training_job }} is still running, and has not synced its weights for "
        "{{ $value | humanizeDuration }}.",
    ),
    # A failure often ends the pod, so this looks back.
    alert(
        "WeightSyncFailed",
        f"""
        time() - max by ({JOB}, instance, actor) (
            last_over_time(fr_weight_sync_actor_last_failure_timestamp_seconds[15m])
            == ignoring (actor) group_left last_over_time(fr_weight_sync_last_failure_timestamp_seconds[15m])
            or ignoring (actor) last_over_time(fr_weight_sync_last_failure_timestamp_seconds[15m])
        ) < 900
        """,
        "A weight sync of {{ $labels.training_job }} failed{{ with $labels.actor }} at actor {{ . }}{{ end }}.",
        exporter_url=_PAGE,
    ),
]
