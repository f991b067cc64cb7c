"""What a hang adds to a hub's series does not grow with the hang."""

from dataclasses import replace

import pytest

from fr_exporter.collectors.registry import FAILED, samples
from fr_exporter.model.rank import Group, Position, Probe, Rank
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.verdict import Activity, Cause, Culprit, Doubt, Kind, Mismatch, Reason, State, Verdict, Wait
from fr_exporter.model.world import World
from tests.hub.test_silence import NOW, hang, running_hub

GROUPS_A_RANK = 12


def exported(size, verdict):
    """A pod for each rank, of which the hub has lost the last quarter."""

    def rank(number):
        positions = {f"nccl:{(number + k) % size}": Position(1, 1) for k in range(GROUPS_A_RANK)}
        return Rank(number, 0, 60, (), positions, probe=probes[number], sight=Sight.at(0, watched=True))

    probes, seen = [Probe(pod=f"pod-{number}") for number in range(size)], range(size * 3 // 4)
    groups = {f"nccl:{number}": Group(f"nccl:{number}", "", range(size), True) for number in range(size)}
    lost = {number: probes[number] for number in range(len(seen), size)}
    world = World(size, {number: rank(number) for number in seen}, groups, Coverage.UNREACHABLE, last_known=lost)
    found = samples(Snapshot(jobs=(WorldStatus("llama", "w", "sidecars", world, verdict(seen)),)))
    assert found[FAILED][0].value == 0
    return {metric.name: own for metric, own in found.items()}


def stall(ranks):
    """Each rank waits for the next, in a group of their own."""
    return Verdict(
        State.STALLED,
        waiting=tuple(ranks),
        waits=tuple(Wait(f"nccl:{n}", 2, "all_reduce", (n,), (n + 1,), (), 0, 60, 0) for n in ranks),
        mismatches=tuple(Mismatch(f"nccl:{n}", 2, (), False, True) for n in ranks),
        activity=dict.fromkeys(ranks, Activity.WAITING),
        lag_seconds=dict.fromkeys(ranks, 60),
    )


def all_named(ranks):
    """A third each are suspects and culprits, of which only the last pages."""
    culprits = [Culprit(n, Cause.DEAD, "", late_for="new_group", kind=Kind.EXCEPTION, due=True) for n in ranks[::3]]
    return replace(
        stall(ranks),
        state=State.DESYNC,
        culprits=(*culprits[:-1], replace(culprits[-1], kind=Kind.DEVICE_ERROR)),
        doubts=(Doubt(tuple(ranks[1::3]), Reason.TIE, ""),),
        activity=dict.fromkeys(ranks, Activity.IDLE),
    )


@pytest.mark.parametrize("hang", [stall, all_named])
def test_a_hang_has_a_few_thousand_series_whatever_its_size(hang):
    small, large = (sum(map(len, exported(size, hang).values())) for size in (2000, 8000))
    assert small == large < 3000


def test_of_too_many_culprits_those_that_page_are_exported():
    found = exported(2000, all_named)
    assert [sample.labels[2] for sample in found["fr_rank_page_due"] if sample.labels[3] == "device_error"] == ["1497"]
    assert (len(found["fr_rank_culprit"]), found["fr_world_culprits"][0].value) == (256, 500)


def places(job, name):
    own = next(own for metric, own in samples(Snapshot(jobs=(job,))).items() if metric.name == name)
    named = [dict(zip(sample.metric.labels, sample.labels, strict=True)) for sample in own]
    return {(one["pod"], one["node"], one["sidecar"]) for one in named if one.get("role", "culprit") == "culprit"}


def test_a_real_hub_keeps_a_culprits_place_when_its_sidecar_has_gone():
    hub, place = running_hub(), {("pod-1", "gpu-1", "pod-1:19870")}
    assert places(hang(hub, NOW + 20), "fr_rank_finding_info") == place
    del hub.pods[1]
    assert places(hang(hub, NOW + 40), "fr_rank_finding_info") == place


def test_a_real_hub_names_the_pod_that_has_gone_from_a_stall():
    hub = running_hub()
    del hub.pods[1]
    assert places(hang(hub, NOW + 20), "fr_world_vanished_ranks") == {("pod-1", "gpu-1", "pod-1:19870")}
