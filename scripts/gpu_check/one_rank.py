"""What one rank on one GPU can show. Each check yields its lines, and raises Failed or Skipped."""

from collections.abc import Iterator

from gpu_check.running import Failed, Job, Machine, job


def recorder(machine: Machine) -> Iterator[str]:
    """With sampling on, which on the older backend queries CUDA events, and with the event counter loaded."""
    with job(machine, 1, variables={"FR_EXPORTER_SAMPLE": "on", "FR_EXPORTER_COUNT_EVENTS": "1"}) as running:
        running.advance(20)
        running.wait_for(lambda: max(running.series("fr_collective_completed_sequence"), default=0) > 20, "positions")
        running.wait_for(lambda: any(running.series("fr_exporter_files_read_total")), "a sample")
        _expect_healthy(running, but="CUDA events are not counted")
        yield "positions advance, and a sample of the recorder was read"
        yield f"event cache, estimated: {running.wait_for(lambda: _events(running, 'estimated'), 'an estimate', 30)}"
        if refusal := running.complaints():
            if _events(running, "counted"):
                raise Failed("it says that it cannot count events, and exports a count")
            yield refusal[0].partition("fr-exporter: ")[2].partition(" (said once")[0]
        else:
            yield f"event cache, counted: {running.wait_for(lambda: _events(running, 'counted'), 'a count', 30)}"
        running.finish()


def graph(machine: Machine) -> Iterator[str]:
    with job(machine, 1, "--graph") as running:
        running.advance(100)
        _expect_healthy(running)
        running.finish()
        yield "a slow capture with a collective in it succeeded, and 100 replays gave the right result"


def _events(running: Job, source: str) -> str:
    found = [running.series(f"fr_event_cache_{name}", source=source) for name in ("requests_total", "hit_ratio")]
    return f"{found[0][0]:.0f} requests, {found[1][0]:.1%} hits" if all(found) else ""


def _expect_healthy(running: Job, but: str | None = None) -> None:
    running.wait_for(lambda: [world["state"] for world in running.worlds()] == ["healthy"], "a healthy verdict", 30)
    if running.ever_blamed():
        raise Failed("a rank of a healthy job was blamed")
    for line in running.complaints():
        if not (but and but in line):
            raise Failed(f"the probe said: {line}")
