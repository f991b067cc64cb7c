"""The fixture is an incident store as the first release wrote it. Every later release must open it whole."""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from dataclasses import fields
from pathlib import Path

from fr_exporter.incidents import schema
from fr_exporter.incidents.store import NAME, Store
from fr_exporter.model.incident import Incident, IncidentAction, Outcome
from fr_exporter.model.verdict import Kind


def test_every_field_and_page_of_version_1_is_read(tmp_path):
    shutil.copy(Path(__file__).with_name("fixtures") / "incidents-v1.sqlite", tmp_path / NAME)
    store = Store(tmp_path)
    incidents, unreadable = store.incidents()
    assert unreadable == 0
    assert [(i.job, i.kind, i.outcome, i.cause, i.suspects) for i in incidents] == [
        ("mistral", Kind.HANG, None, "unknown", (2,)),
        ("llama", Kind.DEVICE_ERROR, Outcome.ENDED, "dead", ()),
        ("llama", Kind.HANG, Outcome.RESTARTED, "absent", ()),
        ("llama", Kind.CHECKPOINT, Outcome.RESUMED, "absent", ()),
    ]
    assert (incidents[2].done, incidents[2].culprits[0].where) == (frozenset(IncidentAction), "/work/data.py:41")
    with closing(sqlite3.connect(store.path)) as connection:
        stored = {id: json.loads(record) for id, record in connection.execute("SELECT * FROM incidents")}
    for incident in incidents:
        again, before = json.loads(schema.encode(incident)), stored[incident.id]
        assert set(again.pop("done")) == set(before.pop("done"))
        pairs = zip([again, *again.pop("culprits")], [before, *before.pop("culprits")], strict=True)
        for new, old in pairs:  # a later release may have more fields
            assert {name: new[name] for name in old} == old
        assert b"rank 2" in zlib.decompress(store.evidence(incident.id)).lower()


def test_every_field_of_an_incident_is_stored():
    assert {field.name for field in fields(Incident)} == set(schema.StoredIncident.__struct_fields__)
