"""Recording rules that pick one exporter's verdict on each world: a hub's, or else the sidecars'.

They read only what exporters export. vmalert stores a rule's result asynchronously, so none may read another.
"""

from rules.promql import EXPORTER, RANK, WORLD, chosen, one_per, with_page_url
from rules.rule import record

# A culprit of this kind is due without paging, and one of the next holds nobody up.
WARNS, HARMLESS = "exception", "wrong_result"
# The values of world:fr_state:code. A higher one is worse.
CODES = {"ended": 0, "healthy": 1, "no data": 2, "standstill": 2.5, "stalled": 3, "desync": 4}

_LINK = "scope, page_url"
_PLACE = "pod, node, host, gpu_uuid, where"


def _worlds(series: str) -> str:
    return f"group by ({WORLD}) {chosen(series)}"


def _in_state(states: str) -> str:
    return f'fr_world_state{{state=~"{states}"}}'


def _with_ranks(states: str) -> str:
    return f'fr_world_ranks{{state=~"{states}"}}'


def _culprits(page_due: str) -> str:
    """`instance` is the culprit's own sidecar, so that its alert goes on unchanged when a hub comes or goes."""
    found = chosen(f"""
        fr_rank_finding_info{{role="culprit"}}
        * on ({EXPORTER}, rank) group_left (kind) topk by ({EXPORTER}, rank) (1, {page_due})
    """)
    return f"""group by ({RANK}, cause, kind, instance, {_PLACE}, {_LINK}) (label_replace(
        {with_page_url(one_per(RANK, found))},
        "instance", "$1", "sidecar", "(.+)"
    ))"""


_DUE = "fr_world_page_due == 1"
_STILL = f"fr_world_standstill_seconds unless on ({EXPORTER}) {_in_state('stalled|desync')}"
_ADVANCING = f"{_in_state('healthy')} and on ({EXPORTER}) {_with_ranks('running|paused')}"
_CULPRIT_PAGES = f'fr_rank_page_due{{kind!="{WARNS}"}} == 1'
# Why a sidecar's wait does not page: another pod shows a pause or a culprit, or a hub judges the world. Each counts
# for a little longer than it lasts, because pods are scraped at different moments, and a scrape can fail.
_EXPLAINED = f"""
    group by ({EXPORTER}) (
        last_over_time(fr_world_ranks{{scope="", state="paused"}}[@stalledFor@])
        or last_over_time(fr_rank_page_due{{scope="", kind!~"{WARNS}|{HARMLESS}"}}[@stalledFor@])
    )
    unless on ({EXPORTER}) ({_DUE} or fr_world_outdated)
    or group by ({WORLD}) (last_over_time(fr_world_state{{scope="job", state!="no_data"}}[@stalledFor@]))
"""
_DUE_WITHOUT_CULPRIT = f"""
    (
        label_replace(
            {chosen(f"{_DUE} unless on ({EXPORTER}) ({_STILL})")},
            "state", "stalled", "", ""
        )
        or on ({WORLD}) label_replace(
            {chosen(f"{_STILL} and on ({EXPORTER}) {_DUE}")}
            unless on ({WORLD}) {chosen(f"{_ADVANCING} or {_in_state('stalled')}")},
            "state", "standstill", "", ""
        )
    )
    unless on ({WORLD}) {chosen(_CULPRIT_PAGES)}
    unless on ({WORLD}, scope) ({_EXPLAINED})
"""
_ENDED = f"""(
    {_worlds("fr_world_ranks")}
    unless {_worlds('fr_world_ranks{state!~"exited|failed|dead"}')}
)"""
_NO_PAGE = f"""
    {_in_state("healthy")} and on ({EXPORTER}) {_with_ranks("running|paused|exited")}
    or fr_rank_page_due{{kind!="{HARMLESS}"}} == 0
"""
_PAUSED_ELSEWHERE = f"{_in_state('healthy')} and on ({EXPORTER}) {_with_ranks('paused')}"

# `machine` is the node's short name, or else the host's.
_EXAMINED = f"""label_replace(label_replace(label_replace(
    {one_per(RANK, f"group by ({RANK}, role, {_PLACE}) {chosen('fr_rank_finding_info')}")},
    "machine", "$1", "host", "(.+)"), "machine", "$1", "node", "(.+)"), "machine", "$1", "machine", "([a-zA-Z][^.]*)[.].*"
)"""  # noqa: E501

# Alerts can be evaluated between two of these, so what an alert quotes or gives way to comes before what raises it.
RULES = [
    # Culprits, suspects, and the waiting ranks of a stall that nothing explains.
    record("rank:fr_examined:info", _EXAMINED),
    # The last Xid of each one's GPU, from dcgm-exporter. It may be older than the job.
    record(
        "rank:fr_gpu_xid:code",
        f"""
        {_EXAMINED}
        * on (gpu_uuid) group_left (err_msg) topk by (gpu_uuid) (1,
            label_replace(DCGM_FI_DEV_XID_ERRORS{{UUID!=""}} > 0, "gpu_uuid", "$1", "UUID", "(.*)")
        )
        """,
    ),
    # The links of each one's machine that are down, or have been in the last ten minutes, from node_exporter.
    record(
        "link:fr_infiniband_fault:info",
        f"""
        group by (machine, device, port, fault) (label_replace(
            (
                label_replace(0 * (node_infiniband_state_id != 4) + 1, "fault", "is down", "", "")
                or ignoring (fault) label_replace(
                    node_infiniband_link_downed_total > node_infiniband_link_downed_total offset 10m,
                    "fault", "went down", "", ""
                )
            )
            * on (instance) group_left (nodename) topk by (instance) (1, node_uname_info),
            "machine", "$1$2", "nodename", "([a-zA-Z][^.]*).*|(.*)"
        ))
        and on (machine) {_EXAMINED}
        """,
    ),
    # An exporter that has a page for the world.
    record(
        "world:fr_exporter:info",
        one_per(WORLD, f"group by ({EXPORTER}, {_LINK}) ({with_page_url(chosen('fr_world_state'))})"),
    ),
    # When each culprit was last seen to be due.
    record("rank:fr_paged:timestamp", f"time() * {_culprits('fr_rank_page_due == 1')}"),
    record("rank:fr_culprit:info", _culprits("fr_rank_page_due")),
    # When each world was last seen to be due with no culprit to page for. `state` is stalled or standstill.
    record(
        "world:fr_paged:timestamp",
        "time() * "
        + one_per(WORLD, f"group by ({EXPORTER}, state, where, {_LINK}) ({with_page_url(_DUE_WITHOUT_CULPRIT)})"),
    ),
    record(
        "world:fr_state:code",
        f"""
        {CODES["desync"]} * {_worlds("fr_rank_culprit")}
        or {CODES["ended"]} * {_ENDED}
        or {CODES["stalled"]} * (
            {_worlds(_in_state("stalled|desync"))}
            unless {_worlds(_PAUSED_ELSEWHERE)}
        )
        or {CODES["standstill"]} * (
            {_worlds("fr_world_standstill_seconds")}
            unless {_worlds(_ADVANCING)}
        )
        or {CODES["no data"]} * {_worlds('fr_world_state{scope="", state="no_data"}')}
        or {CODES["healthy"]} * {_worlds(_in_state("healthy"))}
        or {CODES["no data"]} * {_worlds("fr_world_state")}
        """,
    ),
    # When each world was last seen to train, to have finished, or to wait for a culprit that still has time. That ends
    # its pages.
    record(
        "world:fr_cleared:timestamp",
        f"""
        time() * (
            {_worlds(_NO_PAGE)}
            unless {_worlds("fr_rank_page_due == 1")}
            unless on ({WORLD}) (
                {chosen(_DUE)}
                unless on ({WORLD}, scope) ({_EXPLAINED})
            )
        )
        """,
    ),
    record(
        "world:fr_ranks:count",
        f"""
        sum by ({WORLD}, state) (max by ({EXPORTER}, state) {chosen('fr_world_ranks{scope=""}')})
        or on ({WORLD}) max by ({WORLD}, state) {chosen('fr_world_ranks{scope="job"}')}
        """,
    ),
]
