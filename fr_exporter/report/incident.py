"""Puts an incident into words, for the page, the terminal and a chat."""

from fr_exporter.model.incident import CulpritRecord, Incident, IncidentAction, Offender, Outcome
from fr_exporter.model.verdict import Kind
from fr_exporter.report.rank_ranges import named
from fr_exporter.report.summary import duration

KINDS = {
    Kind.DEVICE_ERROR: "CUDA or ECC error",
    Kind.KILLED: "kill",
    Kind.HANG: "hang",
    Kind.LATE_START: "late start",
    Kind.KNOWN_PAUSE: "known pause",
    Kind.CHECKPOINT: "slow checkpoint",
    Kind.EVALUATION: "slow evaluation",
    Kind.COMPILE: "slow compilation",
    Kind.SHUTDOWN: "slow shutdown",
    Kind.EXCEPTION: "exception",
    Kind.WRONG_RESULT: "wrong result",
    Kind.SLOWDOWN: "slowdown",
    Kind.WEIGHT_SYNC: "stuck weight sync",
}
_OUTCOMES = {Outcome.RESUMED: "resumed", Outcome.ENDED: "ended", Outcome.RESTARTED: "was restarted"}
# Slack and Mattermost both read <!channel> even inside a code span, and only Slack decodes &lt; there.
_INERT = str.maketrans({"`": "'", "<": "\u2039", ">": "\u203a", "&": "&amp;", "\n": " "})


def gpu_time(seconds: float) -> str:
    if seconds < 3600:
        return f"{seconds / 60:.0f} GPU-min" if seconds >= 120 else f"{seconds:.0f} GPU-s"
    return f"{seconds / 3600:,.{1 if seconds < 36000 else 0}f} GPU-h"


def job_name(incident: Incident) -> str:
    return f"{incident.namespace}/{incident.job}" if incident.namespace else incident.job


def course(incident: Incident) -> str:
    """Completes "the job ..."."""
    if incident.slowdown:
        return f"{'has been' if incident.outcome is None else 'was'} slow for {duration(incident.seconds)}"
    if incident.kind is Kind.WEIGHT_SYNC:
        verb = {None: "has waited", Outcome.RESUMED: "resumed after waiting"}.get(incident.outcome, "waited in vain")
        return f"{verb} {duration(incident.seconds)} for a weight sync"
    if incident.outcome is None:
        return f"has stood still for {duration(incident.seconds)}"
    return f"{_OUTCOMES[incident.outcome]} after {duration(incident.seconds)}"


def loss(incident: Incident) -> str:
    """Follows `course`. An incident with no ranks has no known loss."""
    return f", with {gpu_time(incident.gpu_seconds_lost)} lost" if incident.size else ""


def who(incident: Incident) -> str:
    if slowdown := incident.slowdown:
        return f"{named(slowdown.ranks, 24) if slowdown.ranks else 'no rank'} ({slowdown.cause})"
    if incident.vanished_node and not incident.culprits:
        return "its node vanished"
    if not incident.culprits:
        more = ", …" if incident.suspect_count > len(incident.suspects) else ""
        return f"perhaps {named(incident.suspects, 24)}{more}" if incident.suspects else "nobody named"
    more = ", …" if incident.culprit_count > len(incident.culprits) else ""
    return f"{named([culprit.rank for culprit in incident.culprits], 24)}{more} ({incident.cause})"


def nodes(incident: Incident) -> list[str]:
    return list(incident.nodes)


def harm(node: Offender) -> str:
    """Completes "the node has ... these jobs"."""
    return " or ".join(sorted({"slowed" if incident.slowdown else "stopped" for incident in node.incidents}))


def place(culprit: CulpritRecord) -> str:
    """The culprit's line, or the error that it died of."""
    line = f"{culprit.function} ({culprit.file.rpartition('/')[2]}:{culprit.line})"
    return line + (culprit.library_call and f", in {culprit.library_call}") if culprit.file else culprit.error


def actions(incident: Incident) -> list[str]:
    flags = {IncidentAction.ON_HANG: "--on-hang", IncidentAction.END_HANG: "--end-hang"}
    return [flag for step, flag in flags.items() if step in incident.done]


def chat_message(incident: Incident, link: str) -> str:
    """The message for a chat. Text from the job goes in a code span, where no chat sees markup, mentions or links."""
    lines = [
        f"Job {_code(job_name(incident))} {course(incident)} ({KINDS[incident.kind]}){loss(incident)}.",
        _code(incident.summary),
    ]
    if found := nodes(incident):
        lines.append(f"{'Node' if len(found) == 1 else 'Nodes'}: {_code(', '.join(found[:8]))}")
    return "\n".join([*lines, link or f"Incident {incident.id}"])


def _code(text: str) -> str:
    return f"`{text.translate(_INERT) or ' '}`"
