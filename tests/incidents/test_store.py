"""The state directory, and all that can go wrong with it."""

import json
import os
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from fr_exporter.incidents.record import document
from fr_exporter.incidents.store import NAME, Store
from fr_exporter.model.incident import Incident, IncidentAction
from tests.incidents.scene import EVALUATING, Run, Scene, fallen
from tests.incidents.webhook import webhook
from tests.support.exporter import COMMAND
from tests.support.namespaces import on_a_tmpfs
from tests.support.rig import ROOT, clean_environment, process, wait_for

T = time.time()
RUN = Run(T - 99)


def handed_over(scene, state, **options):
    """As the next exporter would find the directory. The first one's lock lasts as long as this process."""
    assert scene.manager.archive.catch_up(60)
    (state / "lock").unlink()
    return Scene(T, state_dir=state, **options)


def listed(state, *flags):
    command = [*COMMAND, "incidents", f"--state-dir={state}", *flags]
    return subprocess.run(command, env=clean_environment(), capture_output=True, text=True)


def test_the_next_exporter_knows_the_pauses_and_takes_an_ended_hang_for_the_same(tmp_path):
    first = Scene(T, state_dir=tmp_path).show(T + 20, RUN.hung(T, T + 20, EVALUATING)).resume(RUN, T + 21)
    first.show(T + 70, RUN.hung(T + 50, T + 70)).show(T + 73, RUN.hung(T + 50, T + 73, ends=fallen(T + 71)))
    second = handed_over(first, tmp_path).show(T + 80, RUN.hung(T + 50, T + 80, ends=fallen(T + 71)))
    assert [i.id for i in second.history.incidents] == [i.id for i in first.history.incidents]
    assert not any(loss.incidents for loss in second.history.losses.values())
    again = Run(T + 90, label="next").hung(T + 100, T + 120, EVALUATING)
    assert second.show(T + 120, again).finding == ("known_pause", False)


def test_the_next_exporter_sends_what_is_owed(tmp_path):
    with webhook() as hook:
        first = Scene(T, state_dir=tmp_path, notify=hook.url).show(T + 250, RUN.hung(T, T + 250))
        wait_for(lambda: IncidentAction.NOTIFY in first.incident.done, "the first message")
        second = handed_over(first, tmp_path, notify=hook.url)
        for now in (T + 300, T + 320):
            second.show(now, Run(T + 290, label="next").running(now))
        wait_for(lambda: IncidentAction.NOTIFY_END in second.incident.done, "the second")
    assert [message["outcome"] for message in hook.received] == [None, "restarted"]


def test_a_second_exporter_keeps_out_and_goes_on(tmp_path, caplog):
    first = Scene(T, state_dir=tmp_path).show(T + 20, RUN.hung(T, T + 20))
    second = Scene(T, state_dir=tmp_path).show(T + 20, Run(T - 99, "other").hung(T, T + 20))
    assert first.manager.archive.catch_up(60)
    assert (second.history.stored, second.incident.job) == (False, "other")
    assert [incident.job for incident in Store(tmp_path).incidents()[0]] == ["llama"]
    assert "another exporter is using it" in [getattr(record, "fields", {}).get("why") for record in caplog.records]


def test_a_file_that_is_no_database_is_left_as_it_is(tmp_path):
    (tmp_path / NAME).write_text("somebody's notes\n" * 99)
    scene = Scene(T, state_dir=tmp_path).show(T + 250, RUN.hung(T, T + 250))
    assert (scene.history.stored, scene.finding) == (False, ("hang", True))
    assert (tmp_path / NAME).read_text() == "somebody's notes\n" * 99
    done = listed(tmp_path)
    assert (done.returncode, done.stderr) == (
        2,
        f"fr-exporter: cannot read '{tmp_path / NAME}': file is not a database\n",
    )


def record(id):
    return Incident(id, "llama", "w", "", False, 8, T, T + 9)


def test_a_record_that_cannot_be_read_hides_no_other(tmp_path):
    Store(tmp_path).write([record("a")], {}, [])
    with closing(sqlite3.connect(tmp_path / NAME)) as connection, connection:
        connection.execute("INSERT INTO incidents VALUES ('b', '{\"kind\": \"from the future\"}')")
    done = listed(tmp_path, "--json")
    assert json.loads(done.stdout) == {"incidents": [document(record("a"))]}
    assert done.stderr == "fr-exporter: 1 record could not be read\n"


def test_evidence_is_bounded_and_goes_with_its_record(tmp_path):
    store = Store(tmp_path, max_evidence_bytes=250)
    for id in "abc":
        store.write([record(id)], {id: bytes(100)}, [])
    store.write([], {}, ["b"])
    assert ([id for id in "abc" if store.evidence(id)], [i.id for i in store.incidents()[0]]) == (["c"], ["a", "c"])


def write_for_ever(state):
    while True:
        id = os.urandom(5).hex()
        Store(state).write([record(id)], {id: os.urandom(200_000)}, [])
        print(id, flush=True)


def fill_the_disk(state):
    scene = Scene(T, state_dir=state).show(T + 20, RUN.hung(T, T + 20)).resume(RUN, T + 21)
    assert scene.manager.archive.catch_up(60)
    earlier, page = Store(state).incidents(), scene.manager.archive.evidence(scene.incident.id)
    with pytest.raises(OSError, match="No space"):
        (state / "filler").write_bytes(bytes(1 << 20))

    other = Run(T - 99, "other")
    wait_for(lambda: scene.show(T + 350, other.hung(T + 99, T + 350)).history.stored is False, "the failure")
    assert (scene.finding, len(scene.history.incidents), Store(state).incidents()) == (("hang", True), 2, earlier)
    assert scene.manager.archive.evidence(earlier[0][0].id) == page

    (state / "filler").unlink()
    wait_for(lambda: scene.manager.archive.stored, "the disk to be used again")
    assert all(Store(state).evidence(incident.id) for incident in scene.history.incidents)


def calling(function, state):
    code = f"import pathlib, sys, {__name__} as tests; tests.{function.__name__}(pathlib.Path(sys.argv[1]))"
    return [sys.executable, "-c", code, state]


def test_a_writer_that_is_killed_loses_nothing_it_had_written(tmp_path):
    written, chance = set(), random.Random(0)
    for _ in range(3):
        with process(calling(write_for_ever, tmp_path), cwd=ROOT, stdout=subprocess.PIPE, text=True) as writer:
            written |= {writer.stdout.readline().strip() for _ in range(3)}
            time.sleep(chance.uniform(0, 0.02))  # to be anywhere in a write
        store = Store(tmp_path)
        assert written <= {incident.id for incident in store.incidents()[0]}
        assert all(len(store.evidence(id)) == 200_000 for id in written)


def test_a_full_disk_loses_nothing_stops_nothing_and_is_used_again(tmp_path):
    command = [*on_a_tmpfs(tmp_path, "size=256k"), *calling(fill_the_disk, tmp_path)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
