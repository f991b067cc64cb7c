"""The few kinds of panel that the dashboards use."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    heatmap,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from grafana.board import ONE_JOB, PROMETHEUS
from rules.promql import chosen
from rules.verdict import CODES

Panel = TypeVar("Panel", stat.Panel, table.Panel, timeseries.Panel, heatmap.Panel, statetimeline.Panel)

TOP = 10
_STATE_COLOURS = {
    "ended": "text",
    "healthy": "green",
    "no data": "blue",
    "standstill": "yellow",
    "stalled": "orange",
    "desync": "red",
}
STATES: list[model.ValueMapping] = [
    model.ValueMap(
        {
            str(code): model.ValueMappingResult(state, _STATE_COLOURS[state], index=index)
            for index, (state, code) in enumerate(CODES.items())
        }
    )
]
_JOB_URL = (
    f"/d/{ONE_JOB}?${{datasource:queryparam}}&${{namespace:queryparam}}&${{__url_time_range}}"
    "&var-training_job=${__data.fields.Job:percentencode}"
)
_PAGE_URL = "${__data.fields.Page:raw}/?training_job=${__data.fields.Job:percentencode}"


def highest(series: str, over_time: str = "max_over_time") -> str:
    """The same few series for the whole time range. A plain topk picks anew at each step, and draws hundreds."""
    return f"{series} and topk({TOP}, {over_time}({series}[$__range] @ end()))"


def highest_from_verdict(series: str, by: str) -> str:
    """As `highest`, for a series that both a hub and its sidecars export. `by` are the labels that tell lines apart."""
    worst = f"topk({TOP}, max by ({by}) (max_over_time({series}[$__range] @ end())))"
    return f"max by ({by}) {chosen(series)} and {worst}"


def counted_once(
    function: str, series: str, window: str = "$__rate_interval", within: str = "namespace, training_job, world"
) -> str:
    """A hub counts the same things as its sidecars do, so only the hub's are taken where it has any."""
    hubs = series.removesuffix("}") + ', scope="job"}'
    return f"{function}({hubs}[{window}]) or on ({within}) {function}({series}[{window}])"


def _query(expression: str, legend: str = "", index: int = 0) -> prometheus.Dataquery:
    on_one_line = " ".join(expression.split())
    query = prometheus.Dataquery().datasource(PROMETHEUS).ref_id(ascii_uppercase[index]).expr(on_one_line)
    return query.legend_format(legend) if legend else query


def _describe(panel: Panel, title: str, about: str, width: int, height: int) -> Panel:
    return panel.title(title).description(about).datasource(PROMETHEUS).span(width).height(height)


def _colours(base: str, above_zero: str = "") -> dashboard.ThresholdsConfig:
    steps = [model.Threshold(None, base)] + [model.Threshold(1, above_zero)] * bool(above_zero)
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def number(
    title: str,
    about: str,
    expression: str,
    *,
    unit: str = "none",
    legend: str = "",
    alarm: str = "",
    empty: str = "-",
    width: int = 4,
) -> stat.Panel:
    """`alarm` is the colour of a value of 1 or more."""
    return (
        _describe(stat.Panel(), title, about, width, 4)
        .with_target(_query(expression, legend).instant())
        .text_mode(options.BigValueTextMode.VALUE_AND_NAME if legend else options.BigValueTextMode.VALUE)
        .unit(unit)
        .no_value(empty)
        .thresholds(_colours("text", alarm))
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    )


def graph(title: str, about: str, unit: str, lines: Mapping[str, str], *, width: int = 12) -> timeseries.Panel:
    """`lines` maps legends to queries."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING)
    return (
        _describe(timeseries.Panel(), title, about, width, 8)
        .targets([_query(expression, name, index).range() for index, (name, expression) in enumerate(lines.items())])
        .unit(unit)
        .min(0)
        .legend(legend.placement(options.LegendPlacement.BOTTOM))
        .tooltip(tooltip)
    )


def listing(title: str, about: str, expression: str, columns: Mapping[str, str], *, width: int = 12) -> table.Panel:
    """`columns` maps labels, and `Value`, to their headings, in order. The highest value comes first.

    Grafana's schema rejects overrides for one column, so links belong to the whole row. A unit would format the ranks
    too, so it goes in the heading.
    """
    keep = {"include": {"names": list(columns)}}
    organise = {"indexByName": {name: index for index, name in enumerate(columns)}, "renameByName": dict(columns)}
    links = {
        "Job": dashboard.DashboardLink("Open this job").url(_JOB_URL),
        "Exporter": dashboard.DashboardLink("Open the exporter's page")
        .url("http://${__data.fields.Exporter}/")
        .target_blank(True),
        "Page": dashboard.DashboardLink("Open the job's page").url(_PAGE_URL).target_blank(True),
    }
    panel = (
        _describe(table.Panel(), title, about, width, 8)
        .with_target(_query(expression).instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig("filterFieldsByName", options=keep))
        .with_transformation(model.DataTransformerConfig("organize", options=organise))
        .thresholds(_colours("text"))
        .data_links([link for heading, link in links.items() if heading in columns.values()])
    )
    if "Value" in columns:
        panel.sort_by([common.TableSortByFieldState().display_name(columns["Value"]).desc(True)])
    return panel


def heat(title: str, about: str, buckets: str, *, width: int = 12) -> heatmap.Panel:
    """`buckets` selects a histogram of seconds."""
    expression = f"sum by (le) ({counted_once('increase', buckets)})"
    return (
        _describe(heatmap.Panel(), title, about, width, 8)
        .with_target(_query(expression, "{{le}}").range().format(PromQueryFormat.HEATMAP))
        .max_data_points(120)
        .calculate(False)
        .y_axis(heatmap.YAxisConfig().unit("s"))
        .color(
            heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").fill("dark-orange").steps(64)
        )
        .filter_values(heatmap.FilterValueRange().le(1e-9))
        .tooltip(heatmap.HeatmapTooltip().mode(options.TooltipDisplayMode.SINGLE))
    )


def states(title: str, about: str, expression: str, legend: str, *, width: int = 12) -> statetimeline.Panel:
    return (
        _describe(statetimeline.Panel(), title, about, width, 8)
        .with_target(_query(expression, legend).range())
        .mappings(STATES)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED))
        .merge_values(True)
        .per_page(12)
    )
