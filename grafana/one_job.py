"""One job: its state and culprit first, then lag, progress, speed and durations."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueTextMode

from grafana.board import JOB, NAMESPACE, ONE_JOB, board, variable
from grafana.panels import (
    STATES,
    TOP,
    counted_once,
    graph,
    heat,
    highest,
    highest_from_verdict,
    listing,
    number,
    states,
)
from rules import promql
from rules.promql import RANK, chosen

WORLD = f'{JOB}, world=~"$world"'
CULPRITS = f"rank:fr_culprit:info{{{WORLD}}}"
ROWS = 50


def _with_sidecar(series: str) -> str:
    """Adds each rank's own pod and exporter to series that may be a hub's."""
    sidecars = f"topk by ({RANK}) (1, fr_rank_info{{{WORLD}}})"
    return f"({series} * on ({RANK}) group_left (pod, instance) {sidecars} or on ({RANK}) {series})"


def _culprit_names() -> str:
    """A panel that shows only names is blank without a series, so a job with no culprit gets one named `nobody`."""
    joined = f'label_join(topk(4, {CULPRITS}), "name", ": ", "rank", "cause")'
    nobody = f'label_replace(0 * max(world:fr_state:code{{{WORLD}}}), "name", "nobody", "", "")'
    return f'label_replace({joined}, "name", "rank $1", "name", "(.*)") or on () {nobody}'


def _percentile(histogram: str) -> dict[str, str]:
    buckets = f"{histogram}_bucket{{{WORLD}}}"
    rates = f"sum by (le, op, description) ({counted_once('rate', buckets)})"
    return {"{{op}} {{description}}": f"histogram_quantile(0.95, {rates})"}


def build() -> Dashboard:
    still = f"max by ({RANK}, state) {chosen(f'fr_rank_still_seconds{{{WORLD}}}')}"
    running = f'fr_rank_state{{{WORLD}, state="running"}}'
    behind = (
        f"max by ({RANK}, group) {chosen(f'fr_collective_lag_operations{{{WORLD}}} > 0 unless on ({RANK}) {running}')}"
    )
    size = f"max by ({promql.WORLD}) (fr_world_size{{{WORLD}}})"
    verdict = [
        number(
            "State", "The worst state among the job's worlds.", f"max(world:fr_state:code{{{WORLD}}})", empty="no data"
        )
        .mappings(STATES)
        .color_mode(BigValueColorMode.BACKGROUND),
        number(
            "Culprit",
            "The ranks with evidence against them, four at most. The table below has them all.",
            _culprit_names(),
            legend="{{name}}",
            alarm="red",
            width=8,
        ).text_mode(BigValueTextMode.NAME),
        number(
            "Waiting ranks",
            "Ranks with something unfinished and no progress for --stall-after.",
            f'sum(world:fr_ranks:count{{{WORLD}, state="waiting"}}) or 0 * sum(world:fr_ranks:count{{{WORLD}}})',
            alarm="orange",
        ),
        number(
            "Timeout used",
            "How much of its timeout the longest wait has used. At 100% the job dies.",
            f"max {chosen(f'fr_world_timeout_used_ratio{{{WORLD}}}')}",
            unit="percentunit",
        ),
        number(
            "Ranks out of sight",
            "Ranks that no exporter shows. The cause of a stall may be among them.",
            f"sum(clamp_min({size} - (sum by ({promql.WORLD}) (world:fr_ranks:count{{{WORLD}}}) "
            f"or 0 * world:fr_state:code{{{WORLD}}}), 0))",
            alarm="orange",
        ),
        listing(
            "Culprits",
            "Where each culprit runs, and the line or the exception at which it stopped. The row links to its page.",
            CULPRITS,
            {"training_job": "Job", "world": "World", "rank": "Rank", "cause": "Cause", "where": "Where"}
            | {"pod": "Pod", "node": "Node", "instance": "Exporter", "page_url": "Page"},
            width=24,
        ),
        listing(
            "Suspects",
            f"Ranks that cannot be ruled out while the job is stalled or has a culprit, {ROWS} at most.",
            f'topk({ROWS}, rank:fr_examined:info{{{WORLD}, role="suspect"}} '
            f"and on (namespace, world) world:fr_state:code{{{WORLD}}} > 2)",
            {"rank": "Rank", "where": "Where", "pod": "Pod", "node": "Node"},
        ),
        listing(
            "Ranks that stand still and wait in nothing",
            f"Where to look when a stall has no culprit. The {ROWS} that have stood longest.",
            f"topk({ROWS}, {_with_sidecar(still)})",
            {"rank": "Rank", "state": "State", "Value": "Still for (s)", "pod": "Pod", "instance": "Exporter"},
        ),
        states(
            "State by world",
            "A job has a world for each attempt and engine.",
            f"world:fr_state:code{{{WORLD}}}",
            "{{world}}",
        ),
        graph(
            "Ranks by state",
            "What the ranks are doing. `blocked` waits out of the recorder's sight; `failed` fell after another rank.",
            "none",
            {"{{state}}": f"sum by (state) (world:fr_ranks:count{{{WORLD}}})"},
        ).decimals(0),
    ]
    examined = "each culprit and suspect, and of every rank in a stall that nothing explains"
    hardware = [
        listing(
            "GPU errors",
            f"The last Xid error of the GPU of {examined}. It may be older than the job. Needs dcgm-exporter.",
            f"topk({ROWS}, rank:fr_gpu_xid:code{{{WORLD}}})",
            {"rank": "Rank", "machine": "Node", "gpu_uuid": "GPU", "Value": "Xid", "err_msg": "Error"},
        ),
        listing(
            "InfiniBand links",
            f"Links that are down, or were in the last ten minutes, on the node of {examined}. Needs node_exporter.",
            f"topk({ROWS}, link:fr_infiniband_fault:info and on (machine) rank:fr_examined:info{{{WORLD}}})",
            {"machine": "Node", "device": "Device", "port": "Port", "fault": "Link"},
        ),
    ]
    lag = [
        graph(
            "Lag by rank",
            f"How long peers have been waiting for the {TOP} worst ranks. A rank that lags may be waiting itself.",
            "s",
            {"rank {{rank}}": f"({highest_from_verdict(f'fr_collective_lag_seconds{{{WORLD}}}', RANK)}) > 0"},
        ),
        listing(
            "Collectives behind",
            f"Ranks that stand still, against their group's furthest member in sight. The {ROWS} furthest behind.",
            f"topk({ROWS}, {_with_sidecar(behind)})",
            {"rank": "Rank", "group": "Group", "Value": "Behind", "pod": "Pod", "instance": "Exporter"},
        ),
    ]
    progress = [
        graph(
            "Progress by group",
            "Collectives finished each second, for each kind of group. Each line is the slowest group of its kind.",
            "ops",
            {
                "{{description}}": "min by (description) (label_replace(clamp_min("
                f"deriv(fr_world_completed_sequence{{{WORLD}}}[$__rate_interval]) "
                f"unless on ({promql.EXPORTER}) fr_world_outdated, 0), "
                '"description", "unnamed", "description", ""))'
            },
        ),
        listing(
            "What ranks wait in",
            f"The {ROWS} calls with the most waiters.",
            f"topk({ROWS}, sum by (world, group, op) {chosen(f'fr_world_waiting_ranks{{{WORLD}}}')})",
            {"group": "Group", "op": "Call", "Value": "Ranks"},
        ),
    ]
    waiting = f"rate(fr_rank_waiting_seconds_total{{{WORLD}}}[$__rate_interval])"
    steps = counted_once("rate", f"fr_step_duration_seconds_sum{{{WORLD}}}")
    steps = f"({steps}) / ({counted_once('rate', f'fr_step_duration_seconds_count{{{WORLD}}}')})"
    lost = chosen(f"rate(fr_step_lost_seconds_total{{{WORLD}}}[$__rate_interval])")
    shares = chosen(f'fr_rank_step_share_ratio{{{WORLD}, part!="communication"}}')
    speed = [
        graph(
            "Time of a step",
            "The mean, with evaluations and checkpoints, and what a step took when all was well.",
            "s",
            {
                "{{world}}": f"max by (world) ({steps})",
                "{{world}} usual": f"max by (world) {chosen(f'fr_step_usual_seconds{{{WORLD}}}')}",
            },
        ),
        graph(
            "Lost time by cause",
            "The share of the job's time that would be saved without each cause.",
            "percentunit",
            {"{{cause}}": f"max by (cause) {lost} > 0"},
        ),
        listing(
            "Costs",
            "What slows the job down now.",
            f"round(100 * max by (cause, rank, node, where) {chosen(f'fr_slowdown_info{{{WORLD}}}')})",
            {"cause": "Cause", "rank": "Rank", "node": "Node", "where": "Where", "Value": "% of a step"},
        ),
        listing(
            "Ranks that stand out",
            "The parts of their steps beside the median rank's. The rest of a step is waiting for peers.",
            f"round(100 * max by (rank, part) {shares}) >= 5",
            {"rank": "Rank", "part": "Part", "Value": "% of a step"},
        ),
        graph(
            "Stragglers",
            f"The share of time that the others lose to each of the {TOP} slowest ranks.",
            "percentunit",
            {"rank {{rank}}": highest(f"rank:fr_straggling:ratio_rate5m{{{WORLD}}}", "avg_over_time")},
        ),
        graph(
            "Time inside collectives",
            "The share of time with a collective unfinished.",
            "percentunit",
            {"most": f"max({waiting})", "median": f"quantile(0.5, {waiting})", "least": f"min({waiting})"},
        ),
    ]
    timing = "Exact with TORCH_NCCL_ENABLE_TIMING=1. Without it, a lower bound on nccl2, and empty on other backends."
    skew = "From the first member arriving to the last: of the whole group with a hub, and else within each pod."
    durations = [
        heat(
            "Collective durations",
            f"GPU time, waiting included. {timing}",
            f"fr_collective_duration_seconds_bucket{{{WORLD}}}",
        ),
        graph(
            "Duration, 95th percentile",
            f"By op and kind of group. {timing}",
            "s",
            _percentile("fr_collective_duration_seconds"),
        ),
        heat("Arrival skew", skew, f"fr_collective_arrival_skew_seconds_bucket{{{WORLD}}}"),
        graph("Arrival skew, 95th percentile", skew, "s", _percentile("fr_collective_arrival_skew_seconds")),
    ]
    return board(
        ONE_JOB,
        "One training job: its state, its culprit, and who is slow.",
        [
            variable("training_job", "Job", f"fr_world_info{{{NAMESPACE}}}", many=False),
            variable("world", "World", f"fr_world_info{{{JOB}}}", many=True),
        ],
        JOB,
        {
            "Verdict": verdict,
            "Hardware": hardware,
            "Lag": lag,
            "Progress": progress,
            "Speed": speed,
            "Durations": durations,
        },
    )
