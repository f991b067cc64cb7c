"""What the three dashboards share: variables, alert annotations and links."""

from collections.abc import Mapping, Sequence

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import DataSourceRef

PROMETHEUS = DataSourceRef(type_val="prometheus", uid="${datasource}")
ALL_JOBS, ONE_JOB, SOURCES = "fr-exporter-jobs", "fr-exporter-job", "fr-exporter-sources"
_TITLES = {ALL_JOBS: "All jobs", ONE_JOB: "One job", SOURCES: "Weight sync, event cache and planner"}

_ANY_NAMESPACE = '{__name__=~"fr_exporter_build_info|fr_world_info"}'  # a hub's worlds are in their jobs' namespaces
NAMESPACE = 'namespace=~"$namespace"'
JOB = f'{NAMESPACE}, training_job="$training_job"'


def variable(name: str, label: str, series: str, *, many: bool) -> dashboard.QueryVariable:
    """`All` also matches series without the label, such as those from Slurm, which has no namespaces."""
    query = f"label_values({series}, {name})"
    built = (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(PROMETHEUS)
        .query(query)
        .definition(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    everything = model.VariableOption(text="All", value="$__all")
    return built.multi(True).include_all(True).all_value(".*").current(everything) if many else built


def board(
    uid: str,
    description: str,
    variables: Sequence[dashboard.QueryVariable],
    alerts: str,
    rows: Mapping[str, Sequence[Builder[model.Panel]]],
) -> dashboard.Dashboard:
    """`alerts` selects the alerts to mark on the graphs."""
    built = (
        dashboard.Dashboard(f"fr-exporter / {_TITLES[uid]}")
        .uid(uid)
        .description(description)
        .tags(["fr-exporter"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("namespace", "Namespace", _ANY_NAMESPACE, many=True))
        .annotation(
            dashboard.AnnotationQuery()
            .name("Alerts")
            .datasource(PROMETHEUS)
            .enable(True)
            .icon_color("red")
            .expr(f'ALERTS{{alertstate="firing", {alerts}}}')
            .step("15s")
            .title_format("{{alertname}}")
            .text_format("{{training_job}}")
            .tag_keys("rank,cause,actor,reason,pod")
        )
    )
    for one in variables:
        built.with_variable(one)
    for other, title in _TITLES.items():
        if other != uid:
            link = dashboard.DashboardLink(title).type(model.DashboardLinkType.LINK).icon("dashboard")
            # The list of all jobs should not open narrowed to this one.
            kept = "${datasource:queryparam}&${namespace:queryparam}"
            kept += "&${training_job:queryparam}" if ALL_JOBS not in (uid, other) else ""
            built.link(link.url(f"/d/{other}?{kept}").keep_time(True))
    for title, panels in rows.items():
        built.with_row(dashboard.Row(title))
        for panel in panels:
            built.with_panel(panel)
    return built
