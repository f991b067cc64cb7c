"""Every job at a glance."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.board import ALL_JOBS, NAMESPACE, board, variable
from grafana.panels import STATES, TOP, counted_once, graph, highest, highest_from_verdict, listing, number, states
from rules.promql import WORLD, chosen
from rules.verdict import CODES

JOBS = f'{NAMESPACE}, training_job=~"$training_job"'
STATE = f"max by (namespace, training_job) (world:fr_state:code{{{JOBS}}})"
ALERTS = f'training_job!="", {JOBS}'
_TOTALS = ("fr_incidents_total", "fr_incident_gpu_seconds_lost_total")


def build() -> Dashboard:
    costs = chosen(f"fr_slowdown_info{{{JOBS}}}")

    def jobs_in(state: str) -> str:
        # With no rules loaded there must be no reassuring zero.
        return f"sum({STATE} == bool {CODES[state]})"

    now = [
        number("Desync", "Jobs with a culprit.", jobs_in("desync"), alarm="red", width=3),
        number("Stalled", "Jobs whose ranks wait, with nobody to name.", jobs_in("stalled"), alarm="orange", width=3),
        number("Standstill", "Jobs in which no rank advances or waits.", jobs_in("standstill"), alarm="yellow"),
        number("No data", "Jobs that cannot be seen. They may be hung.", jobs_in("no data"), alarm="blue", width=3),
        number("Healthy", "Jobs that are seen to advance.", jobs_in("healthy"), alarm="green", width=3),
        number("Ranks", "Ranks in sight, in current attempts.", f"sum(world:fr_ranks:count{{{JOBS}}})"),
        number(
            "Exporters down",
            "Exporters that do not answer. Their ranks are out of sight.",
            f'sum(up{{app="fr-exporter", {NAMESPACE}}} == bool 0)',
            alarm="orange",
        ),
        listing(
            "Jobs",
            "Each job, with the worst state among its worlds.",
            STATE,
            {"training_job": "Job", "namespace": "Namespace", "Value": "State"},
            width=8,
        ).mappings(STATES),
        listing(
            "Culprits",
            "Ranks with evidence against them. Ranks that only wait are never here.",
            f"rank:fr_culprit:info{{{JOBS}}}",
            {
                "training_job": "Job",
                "rank": "Rank",
                "cause": "Cause",
                "pod": "Pod",
                "node": "Node",
                "where": "Where",
                "instance": "Exporter",
                "page_url": "Page",
            },
            width=16,
        ),
    ]
    over_time = [
        states("State by job", "The worst state among each job's worlds.", STATE, "{{training_job}}", width=24),
        graph(
            "Timeout used",
            f"How much of its timeout the longest wait has used, for the {TOP} worst worlds. At 100% the job dies.",
            "percentunit",
            {"{{training_job}}": highest_from_verdict(f"fr_world_timeout_used_ratio{{{JOBS}}}", WORLD)},
        ).max(1),
        graph(
            "Worst stragglers",
            f"The share of time that its job loses to each of the {TOP} slowest ranks.",
            "percentunit",
            {"{{training_job}} rank {{rank}}": highest(f"rank:fr_straggling:ratio_rate5m{{{JOBS}}}", "avg_over_time")},
        ),
        listing(
            "Slow jobs",
            f"The {TOP} largest costs. Only slow_gpu and slow_link are a machine's problem.",
            f"topk({TOP}, round(100 * max by (namespace, training_job, cause, where) {costs}))",
            {"training_job": "Job", "cause": "Cause", "where": "Where", "Value": "% of a step"},
            width=24,
        ),
    ]
    count, lost = (
        counted_once("increase", f"{name}{{{JOBS}}}", "$__range", "namespace, training_job") for name in _TOTALS
    )
    incidents = [
        listing(
            "Incidents",
            f"Hangs and crashes in this time range, for the {TOP} jobs and causes with the most.",
            f"topk({TOP}, round(sum by (training_job, cause) ({count})) > 0)",
            {"training_job": "Job", "cause": "Cause", "Value": "Incidents"},
            width=6,
        ),
        listing(
            "GPU-hours lost",
            f"What incidents cost in this time range, for the {TOP} jobs and causes that lost the most.",
            f"topk({TOP}, sum by (training_job, cause) ({lost}) / 3600 > 0)",
            {"training_job": "Job", "cause": "Cause", "Value": "GPU-hours"},
            width=6,
        ),
        listing(
            "Nodes that stop jobs",
            "The culprit's node in several jobs of any namespace, with no one line of code to blame. Drain it.",
            f"topk({TOP}, max by (node) (fr_node_incident_jobs) > 1)",
            {"node": "Node", "Value": "Jobs"},
            width=6,
        ),
        listing(
            "Lines that stop jobs",
            "Lines of code at which several jobs of any namespace hung. The fault is there, and not in their nodes.",
            f"topk({TOP}, max by (where) (fr_line_incident_jobs) > 1)",
            {"where": "Where", "Value": "Jobs"},
            width=6,
        ),
    ]
    exporters = [
        listing(
            "Blind exporters",
            "Exporters that could miss a hang, and why.",
            f"job:fr_blind_exporters:count{{{JOBS}}}",
            {"training_job": "Job", "reason": "Reason", "Value": "Exporters"},
            width=8,
        ),
        graph(
            "Exporter CPU",
            "Cores used by the busiest exporter.",
            "none",
            {"busiest": f"max(rate(fr_exporter_cpu_seconds_total{{{NAMESPACE}}}[$__rate_interval]))"},
            width=8,
        ),
        graph(
            "Exporter memory",
            "Resident memory of the largest exporter, workers included.",
            "bytes",
            {"largest": f"max(fr_exporter_resident_memory_bytes{{{NAMESPACE}}})"},
            width=8,
        ),
    ]
    return board(
        ALL_JOBS,
        "Which training jobs are hung, and which rank hung them.",
        [variable("training_job", "Job", f"fr_world_info{{{NAMESPACE}}}", many=True)],
        ALERTS,
        {"Now": now, "Over time": over_time, "Incidents": incidents, "Exporters": exporters},
    )
