"""A job outlives an upgrade of its hub, so every later hub must read these answers. Never regenerate them."""

import re
import zlib
from pathlib import Path

import msgspec

from fr_exporter.feeds.sidecars import wire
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


def test_the_version_rises_with_what_travels():
    """An older hub would drop a new field unread, and it may be the one that clears a rank."""
    shape = repr(msgspec.inspect.multi_type_info([wire.Reply, wire.Detail]))
    names = " ".join(re.findall(r"Field\(name='(\w+)'", shape))
    assert (wire.VERSION, zlib.crc32(names.encode())) == (1, 502287169)
