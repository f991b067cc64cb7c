"""Pieces of PromQL that several rules share."""

JOB = "namespace, training_job"
WORLD = f"{JOB}, world"
RANK = f"{WORLD}, rank"
EXPORTER = f"{WORLD}, instance"  # one exporter's view of one world


def chosen(series: str) -> str:
    """The series of the exporters whose verdict counts: a hub that sees the world, or else the sidecars.

    Only a hub's series have `scope`, so the last line takes out the sidecars' alone."""
    if "or" in series.split():  # which binds less tightly than `unless`
        series = f"(\n{series}\n)"
    return f"""(
        {series}
        unless on ({EXPORTER}) fr_world_outdated
        unless on ({WORLD}, scope) group by ({WORLD}) (fr_world_state{{scope="job", state!="no_data"}})
    )"""


def one_per(labels: str, series: str) -> str:
    """Keeps the highest of the series that agree on `labels`, as when two hubs overlap or a pod is scraped twice."""
    return f"""topk by ({labels}) (1,
        {series}
    )"""


def with_page_url(series: str) -> str:
    """Sets `page_url` to the address that was scraped, unless the scrape target has that label."""
    return f"""label_replace(label_join(
        {series.strip()},
        "page_url", "http://", "page_url", "instance"), "page_url", "$1", "page_url", "(.+)http://.*"
    )"""


def with_reason(reason: str, series: str) -> str:
    return f"""label_replace(
        {series.strip()},
        "reason", "{reason}", "", ""
    )"""
