"""Weight syncs, the event cache and the planner, as a few figures each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fr_exporter.model.records import EventCache, Records, summed
from fr_exporter.report.grammar import counted
from fr_exporter.report.summary import duration

_SHOWN = 5


class Fact(NamedTuple):
    name: str
    value: str
    worrying: bool = False


@dataclass(frozen=True)
class SummaryCard:
    title: str
    figure: str
    caption: str
    facts: tuple[Fact, ...]


def summary_cards(records: Records | None, now: float) -> list[SummaryCard]:
    return [*_weight_sync(records, now), *_event_cache(records), *_planner(records)] if records else []


def _seconds(value: float) -> str:
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:.1f} s" if value < 120 else duration(value)


def _weight_sync(records: Records, now: float) -> Iterator[SummaryCard]:
    syncs, facts = records.weight_syncs, []
    for running in records.running_syncs[:_SHOWN]:
        awaited = ", ".join(running.awaited[:_SHOWN]) + (", …" if running.awaited_count > _SHOWN else "")
        facts.append(Fact("running for", duration(max(now - running.since, 0)) + (awaited and f", awaits {awaited}")))
    last = syncs.last if syncs else None
    if syncs and last:
        count = sum(syncs.duration.counts)
        facts.append(Fact(f"mean of {count:,}", _seconds(syncs.duration.total / max(count, 1))))
        spread = [_seconds(last.stats[stat]) for stat in ("min", "median", "max") if stat in last.stats]
        facts += [Fact("min, median, max", ", ".join(spread))] if spread else []
        facts += [Fact("slowest actor", last.slowest_actor)] if last.slowest_actor else []
        facts += [Fact("bandwidth", f"{last.bytes_per_second / 1e9:.3g} GB/s")] if last.bytes_per_second else []
    if syncs and syncs.failures.count:
        actors = ", ".join(syncs.failed_actors[:_SHOWN])
        facts.append(Fact("failed", f"{syncs.failures.count:,}" + (actors and f", last at {actors}"), worrying=True))
    if last:
        yield SummaryCard(
            "Weight sync", _seconds(last.seconds), f"the last, {duration(max(now - last.at, 0))} ago", tuple(facts)
        )
    elif facts:
        yield SummaryCard("Weight sync", "none", "has finished yet", tuple(facts))


def _event_cache(records: Records) -> Iterator[SummaryCard]:
    """The event cache's card. Sources are never added up, since each may have seen the same requests."""
    sources: dict[str, EventCache] = summed((source, cache) for (_, _, source), cache in records.event_caches.items())
    facts = [
        Fact(source, f"{cache.requests - cache.hits:,} missed of {cache.requests:,}")
        for source, cache in sorted(sources.items())
    ]
    if off := sum(not enabled for enabled in records.event_cache_enabled.values()):
        facts.append(Fact("switched off on", counted(off, "rank"), worrying=True))
    best = next((s for s in ("counted", "reported", "estimated") if s in sources and sources[s].requests), None)
    if best:
        ratio = sources[best].hits / sources[best].requests
        yield SummaryCard("CUDA event cache", f"{ratio:.1%}", f"hits, {best}", tuple(facts))
    elif off:
        yield SummaryCard("CUDA event cache", "off", "", tuple(facts))


def _planner(records: Records) -> Iterator[SummaryCard]:
    facts = [
        Fact(
            planner if technique == "none" else f"{planner}, {technique}",
            f"{_seconds(plans.duration.total / plans.runs)} each",
        )
        for (planner, technique), plans in sorted(records.plans.items())[:_SHOWN]
        if plans.runs
    ]
    failures = summed((why, failed.count) for plans in records.plans.values() for why, failed in plans.failures.items())
    worst = sorted(failures.items(), key=lambda item: -item[1])[:_SHOWN]
    facts += [Fact(reason, f"{count:,} failed", worrying=True) for reason, count in worst if count]
    if runs := sum(plans.runs for plans in records.plans.values()):
        yield SummaryCard("Planner", f"{runs - sum(failures.values()):,} of {runs:,}", "plans succeeded", tuple(facts))
