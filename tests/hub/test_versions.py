"""A job outlives an upgrade of its hub, so every later hub must read these answers. Never regenerate them."""

import dataclasses
from pathlib import Path

import msgspec

from fr_exporter.model.rank import Probe, Rank
from fr_exporter.view import schema
from tests.hub.test_silence import HALVES, NOW, ranks_at
from tests.support.pods import TestHub, deal
from tests.support.story import blamed

FIXTURES = Path(__file__).with_name("fixtures")


def test_the_answers_of_version_1_still_give_their_verdict():
    pods = deal(ranks_at(NOW, hung=False), 4, HALVES)
    for index, pod in enumerate(pods):
        pod.answer = lambda *_, index=index: (FIXTURES / f"view-v1-pod-{index}.msgpack").read_bytes()
    verdict = TestHub(pods).job(NOW + 20).verdict
    assert (blamed(verdict), verdict.waiting) == ({2: "absent"}, (0, 1, 3))


def test_a_gap_that_only_a_newer_sidecar_knows_keeps_its_rank_from_blame():
    pods = deal(ranks_at(NOW + 20, hung=True), 4, HALVES)

    def newer(query, now, answer=pods[1].answer):
        reply = msgspec.msgpack.decode(answer(query, now))
        for rank in reply["parts"][0].get("detail", {}).get("ranks", ()):
            rank |= {"gaps": ["unheard_of"], "another_field": 1}
        return msgspec.msgpack.encode(reply)

    pods[1].answer = newer
    verdict = TestHub(pods).job(NOW + 20).verdict
    assert (verdict.culprits, verdict.suspects) == ((), (2,))
    assert "upgrade the hub" in verdict.doubts[0].reason


def test_the_schema_has_every_fact_of_a_rank_that_is_not_in_its_pulse():
    def names(kind):
        return {field.name for field in dataclasses.fields(kind)}

    assert names(Rank) - set(schema.Rank.__struct_fields__) == {"seen_at", "idle_seconds", "sight", "folded"}
    assert names(Probe) - set(schema.Probe.__struct_fields__) == {"silent_seconds", "waiting_seconds", "cpu_seconds"}
