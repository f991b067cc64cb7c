"""The recording rule and the alerts for exporters that are down, stuck or blind."""

from rules.promql import JOB, WORLD, with_reason
from rules.rule import alert, record

_POD = "namespace, pod, instance"
_THE_EXPORTER = "The exporter in {{ or $labels.pod $labels.instance }}"

_PROBE_MISSING = 'fr_exporter_readable_inputs{kind="probe"} == 0'
# A pod with no rank, such as Ray's head, is no fault while the job's worlds are whole.
_NO_PROBE = f"""
    count by ({JOB}) (
        fr_exporter_training_job_info
        and on (instance) fr_exporter_readable_inputs{{kind="stats"}}
        unless on (instance) (
            fr_exporter_ranks{{source!="dumps"}} > 0 or fr_weight_sync_in_progress or fr_planner_runs_total
            or {_PROBE_MISSING}
        )
    )
    unless on ({JOB}) (
        min by ({JOB}) (sum by ({WORLD}) (fr_world_ranks{{scope=""}}) - max by ({WORLD}) (fr_world_size)) >= 0
        and on ({JOB}) fr_world_info{{source!="dumps"}}
    )
"""
_RECORDER_OFF = f'count by ({JOB}) (max by ({JOB}, instance) (fr_probe_ranks{{recorder!="on"}}) > 0)'
_DUMPS_INVISIBLE = f"count by ({JOB}) (max by ({JOB}, instance) (fr_probe_invisible_dump_ranks) > 0)"
_UNREADABLE = f"""
    count by ({JOB}) (
        group by (namespace, instance) (fr_exporter_unreadable_files > 0 or fr_exporter_failed_collectors > 0)
        * on (namespace, instance) group_left (training_job) (
            group by (namespace, instance, training_job) (fr_exporter_training_job_info)
            or on (namespace, instance) group by (namespace, instance) (fr_exporter_unreadable_files)
        )
    )
"""

RULES = [
    alert(
        "ExporterDown",
        f'max by ({_POD}) (up{{app="fr-exporter", hub=""}}) == 0',
        _THE_EXPORTER + " does not answer, so its ranks are out of sight.",
        after="@exporterDownFor@",
    ),
    # A hub is a target with a `hub` label. The chart replaces this expression with one that lists its hubs.
    alert(
        "HubDown",
        """
        group by (hub) (last_over_time(up{app="fr-exporter", hub!=""}[1h]))
        unless on (hub) up{app="fr-exporter", hub!=""} == 1
        """,
        "The hub {{ $labels.hub }} does not answer, so only what a single pod can tell is reported of its jobs.",
        after="@exporterDownFor@",
    ),
    alert(
        "HubBlind",
        f"""
        {with_reason("discovery", "count by (hub, instance) (fr_exporter_discovery_success == 0)")}
        or {with_reason("sidecars", 'max by (hub, instance) (fr_exporter_sidecars{state="failing"} > 0)')}
        """,
        "The hub {{ or $labels.hub $labels.instance }} gets no answer from {{ $value }} of its "
        '{{ if eq $labels.reason "discovery" }}sources of sidecars{{ else }}sidecars{{ end }}.',
        after="@exporterBlindFor@",
    ),
    alert(
        "ExporterStuck",
        f"""
        {with_reason("stale_feed", f"max by ({_POD}) (fr_exporter_feed_age_seconds) > @feedStaleSeconds@")}
        or {with_reason("unjudged", f"max by ({_POD}) (fr_exporter_unjudged_worlds) > 0")}
        """,
        _THE_EXPORTER + ' answers, but {{ if eq $labels.reason "unjudged" }}fails to judge {{ $value }} of its worlds'
        "{{ else }}has read nothing new for {{ $value | humanizeDuration }}{{ end }}.",
        after="@exporterStuckFor@",
    ),
    alert(
        "IncidentHandlingFailed",
        f"""
        {with_reason("store", f"max by ({_POD}) (1 - fr_exporter_incident_store_up) > 0")}
        or max by ({_POD}, reason) (label_replace(
            increase(fr_exporter_actions_total{{result="failed"}}[15m]) > 0, "reason", "$1", "action", "(.*)"
        ))
        """,
        _THE_EXPORTER + ' {{ if eq $labels.reason "store" }}cannot store its incidents'
        "{{ else }}failed in its action {{ $labels.reason }}{{ end }}.",
    ),
    alert(
        "ProbeMissing",
        f"count by ({JOB}) (fr_exporter_training_job_info and on (instance) {_PROBE_MISSING})",
        "No Python has started with the probe in {{ $value }} of {{ $labels.training_job }}'s pods. Give them the "
        "annotation fr-exporter/attach-to, with the name of the trainer's container.",
        after="@probeMissingFor@",
    ),
    # Prometheus renames a label of the exporter's when it puts its own in that label's place.
    alert(
        "ScrapeLabelsRewritten",
        'group by (namespace, hub, instance) (fr_world_info{scope="job", exported_namespace!=""})',
        "Prometheus replaces the jobs' namespaces in the series of the hub {{ or $labels.hub $labels.instance }} with "
        "the hub's own. Set honor_labels on its scrape job. OpenShift's user-workload monitoring forbids that.",
    ),
    record(
        "job:fr_blind_exporters:count",
        f"""
        {with_reason("no_probe", _NO_PROBE)}
        or {with_reason("recorder_off", _RECORDER_OFF)}
        or {with_reason("dumps_invisible", _DUMPS_INVISIBLE)}
        or {with_reason("unreadable", _UNREADABLE)}
        """,
    ),
    alert(
        "ExporterBlind",
        "job:fr_blind_exporters:count",
        "{{ $value }} of {{ with $labels.training_job }}{{ . }}'s{{ else }}the{{ end }} exporters could miss a hang: "
        "{{ $labels.reason }}.",
        after="@exporterBlindFor@",
    ),
]
