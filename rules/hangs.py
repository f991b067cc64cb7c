"""The alerts on a hang. Each repeats what an exporter has decided, as rules/verdict.py records it."""

from rules.promql import EXPORTER, RANK, WORLD, chosen, one_per
from rules.rule import INCIDENT_URL, WORLD_URL, Rule, alert
from rules.verdict import CODES, HARMLESS, WARNS

_HOLD = "[@pageHoldSeconds@s]"
_THIS_WORLD = (
    '{{ $world := printf "namespace=%q, training_job=%q, world=%q" '
    "$labels.namespace $labels.training_job $labels.world }}"
)
_PLACE = "{{ with $labels.pod }}, in pod {{ . }}{{ end }}{{ with or $labels.node $labels.host }}, on {{ . }}{{ end }}."
_WHERE = "{{ with $labels.where }} Last seen: {{ . }}{{ end }}"
_HARDWARE = (
    _THIS_WORLD + '{{ range query (printf "topk(8, rank:fr_gpu_xid:code{%s})" $world) | sortByLabel "rank" }}'
    "The GPU of rank {{ .Labels.rank }} last reported Xid {{ .Value }}{{ with .Labels.err_msg }} ({{ . }}){{ end }}. "
    "{{ end }}"
    '{{ range query (printf "topk(8, link:fr_infiniband_fault:info and on (machine) rank:fr_examined:info{%s})" $world)'
    ' | sortByLabel "machine" }}'
    "InfiniBand {{ .Labels.device }} port {{ .Labels.port }} on {{ .Labels.machine }} {{ .Labels.fault }}. "
    "{{ end }}"
)
_SUSPECTS = (
    _THIS_WORLD + """{{ range query (printf "topk(4, rank:fr_examined:info{role='suspect', %s})" $world)"""
    ' | sortByLabel "rank" }}'
    " Rank {{ .Labels.rank }}{{ with or .Labels.node .Labels.host }}, on {{ . }},{{ end }} is a suspect."
    "{{ with .Labels.where }} Last seen: {{ . }}.{{ end }}"
    "{{ end }}"
)
# As the chart writes it from the default of prometheusRule.severity, whose keys may be kinds or causes.
_SEVERITY = (
    f'{{{{ if eq $labels.kind "{WARNS}" }}}}warning{{{{ else if eq $labels.cause "{WARNS}" }}}}warning'
    "{{ else }}critical{{ end }}"
)
_EVIDENCE = {"hardware": _HARDWARE, "exporter_url": WORLD_URL, "incident_url": INCIDENT_URL}
_OF_A_RANK = ("kind", "where", "gpu_uuid", "scope", "page_url")
_OF_A_WORLD = ("instance", "state", "where", "scope", "page_url")


def _held(series: str, name: str) -> str:
    """What was last due in each world, for a while after its exporter has gone, unless the world was cleared since."""
    return f"""(
        last_over_time({series}{_HOLD})
        >= on ({WORLD}) group_left () max by ({WORLD}) (last_over_time({name}{_HOLD}))
        unless last_over_time({name}{_HOLD})
        < on ({WORLD}) group_left () max by ({WORLD}) (last_over_time(world:fr_cleared:timestamp{_HOLD}))
    )"""


def _due_culprits(selector: str = "") -> str:
    return _held(f"rank:fr_paged:timestamp{selector}", "rank:fr_paged:timestamp")


def _due_worlds(selector: str = "") -> str:
    return _held(f"world:fr_paged:timestamp{selector}", "world:fr_paged:timestamp")


_PAGING_CULPRITS = _due_culprits(f'{{kind!="{WARNS}"}}')
_WITH_LINKS = f"* on ({WORLD}) group_left (instance, scope, page_url) topk by ({WORLD}) (1, world:fr_exporter:info)"


def _warns_then_pages(name: str, state: str, warning: str, summary: str, after: str = "") -> list[Rule]:
    """For a world with no culprit to page for. The critical alert takes the place of the warning."""
    warns = f"""
        {warning}
        {_WITH_LINKS}
        unless on ({WORLD}) {_due_worlds()}
        unless on ({WORLD}) {_due_culprits()}
    """
    pages = f"""
        {one_per(WORLD, _due_worlds(f'{{state="{state}"}}'))}
        unless on ({WORLD}) {_PAGING_CULPRITS}
    """
    return [
        alert(name, warns, summary, after=after, hidden=_OF_A_WORLD, **_EVIDENCE),
        alert(name, pages, summary, severity="critical", hidden=_OF_A_WORLD, **_EVIDENCE),
    ]


RULES = [
    alert(
        "CollectiveDesync",
        one_per(RANK, _due_culprits()),
        "Rank {{ $labels.rank }} of {{ $labels.training_job }} has stopped the job: {{ $labels.cause }}"
        + _PLACE
        + _WHERE,
        severity=_SEVERITY,
        hidden=_OF_A_RANK,
        **_EVIDENCE,
    ),
    alert(
        "RankHoldsUpJob",
        f"""
        topk by ({RANK}) (1, rank:fr_culprit:info{{kind!="{HARMLESS}"}})
        unless on ({RANK}) {_due_culprits()}
        """,
        "Peers wait for rank {{ $labels.rank }} of {{ $labels.training_job }}, which is {{ $labels.cause }}"
        + _PLACE
        + _WHERE,
        hidden=_OF_A_RANK,
        **_EVIDENCE,
    ),
    alert(
        "CollectiveMismatchFinished",
        f'topk by ({RANK}) (1, rank:fr_culprit:info{{kind="{HARMLESS}"}})',
        "Rank {{ $labels.rank }} of {{ $labels.training_job }} called something other than its peers did, and all "
        "finished it." + _WHERE,
        hidden=_OF_A_RANK,
        exporter_url=WORLD_URL,
    ),
    *_warns_then_pages(
        "CollectiveStalled",
        "stalled",
        f"group by ({WORLD}) (world:fr_state:code == {CODES['stalled']})",
        "Ranks of {{ $labels.training_job }} wait, and no rank can be named as the cause." + _SUSPECTS,
        after="@stalledFor@",
    ),
    *_warns_then_pages(
        "JobStandsStill",
        "standstill",
        f"""(
            bottomk by ({WORLD}) (1, max by ({WORLD}, where) {chosen("fr_world_standstill_seconds")})
            > @standstillSeconds@
            and on ({WORLD}) world:fr_state:code == {CODES["standstill"]}
        )""",
        "No rank of {{ $labels.training_job }} advances, and none is known to wait for another." + _WHERE,
    ),
    alert(
        "CollectiveTimeoutNear",
        f"""
        (
            max by ({WORLD}) {chosen("fr_world_timeout_used_ratio")}
            >= @timeoutNearFraction@
        )
        {_WITH_LINKS}
        """,
        "A wait in {{ $labels.training_job }} has used {{ $value | humanizePercentage }} of its timeout.",
        hidden=("instance", "scope", "page_url"),
        exporter_url=WORLD_URL,
    ),
    alert(
        "RankVanished",
        f"""
        max by ({EXPORTER}, pod, node) (label_replace(
            {one_per(f"{WORLD}, pod, node, sidecar", chosen("fr_world_vanished_ranks"))},
            "instance", "$1", "sidecar", "(.+)"
        ))
        and on ({WORLD}) {chosen('fr_world_state{state="stalled"}')}
        unless on ({WORLD}) {_due_culprits()}
        """,
        "{{ $value }} of {{ $labels.training_job }}'s ranks, in {{ or $labels.pod $labels.instance }}, went without "
        "a clean exit and left their peers waiting.",
        after="10s",
    ),
]
