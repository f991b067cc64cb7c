"""A weight sync that is stuck in a driver, which is no rank."""

import json
import subprocess
import sys

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.stuck_syncs import stuck_syncs
from fr_exporter.model.records import RunningSync, SyncStatus
from tests.incidents.webhook import webhook
from tests.support.exporter import serve
from tests.support.rig import clean_environment, process, wait_for

DRIVER = """
from concurrent.futures import Future, ThreadPoolExecutor
from fr_exporter import probe
with ThreadPoolExecutor() as pool, probe.weight_sync() as sync:
    sync.wait({"engine-0": pool.submit(int), "engine-1": pool.submit(lambda: int(input()))})
"""


@pytest.mark.parametrize(("before", "allowed"), [(0, 240), (15, 240), (200, 600)])
def test_a_sync_may_take_a_hangs_allowance_or_three_times_the_one_before(before, allowed):
    statuses = [SyncStatus("rl", "", RunningSync(1000.0, (), 0), 990.0, before)]
    assert [len(stuck_syncs(statuses, Policy(), 1000.0 + allowed + late)) for late in (-1, 0)] == [0, 1]


@pytest.mark.parametrize(("answer", "outcome"), [("1", "resumed"), ("no number", "ended")])
def test_a_drivers_sidecar_and_its_hub_each_log_and_notify_it(tmp_path, answer, outcome):
    def said(exporter):
        return [line["summary"] for line in exporter.log() if line["msg"] == "weight sync"]

    environment = clean_environment(FR_EXPORTER_STATS_DIR=tmp_path / "pod/stats", FR_EXPORTER_TRAINING_JOB="rl")
    with (
        webhook() as own_chat,
        webhook() as hubs_chat,
        serve(tmp_path / "pod", "--page-after", "1", "--notify", own_chat.url) as sidecar,
        serve(tmp_path / "hub", "--page-after", "1", "--notify", hubs_chat.url, "--sidecars", sidecar.address) as hub,
        process([sys.executable, "-c", DRIVER], env=environment, stdin=subprocess.PIPE, text=True) as driver,
    ):
        for exporter, chat in ((sidecar, own_chat), (hub, hubs_chat)):
            (message,) = wait_for(lambda chat=chat: chat.received, exporter.log)
            assert (message["job"], message["kind"]) == ("rl", "weight_sync")
            assert "is waiting for actor engine-1`" in message["text"]
            assert said(exporter)[0].endswith("is waiting for actor engine-1")
            assert b"for a weight sync" in exporter.get(f"/incident?id={message['id']}")
            assert b"stuck weight sync" in exporter.get("/incidents")
        driver.communicate(answer)
        for exporter, chat in ((sidecar, own_chat), (hub, hubs_chat)):
            wait_for(lambda chat=chat: len(chat.received) == 2, exporter.log)
            assert chat.received[1]["outcome"] == outcome
            assert len(json.loads(exporter.get("/api/v1/incidents"))["incidents"]) == 1
        assert ("a weight sync failed at actor engine-1" in said(sidecar)) == (outcome == "ended")
