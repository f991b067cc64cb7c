"""Reads and writes the SQLite file in the state directory. Records are JSON, and evidence is compressed text."""

import contextlib
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import msgspec

from fr_exporter.incidents import schema
from fr_exporter.model.incident import Incident

NAME = "incidents.sqlite"
MAX_EVIDENCE_BYTES = 256 << 20
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS incidents (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS evidence (id TEXT PRIMARY KEY, page BLOB NOT NULL);
"""
_TRIM = """
DELETE FROM evidence WHERE rowid IN (
    SELECT number FROM (SELECT rowid AS number, sum(length(page)) OVER (ORDER BY rowid DESC) AS total FROM evidence)
    WHERE total > ?
)
"""


class Store:
    """The incident store. Every method raises sqlite3.Error or OSError. SQLite's journal makes each write whole or
    nothing."""

    def __init__(self, directory: Path, max_evidence_bytes: int = MAX_EVIDENCE_BYTES) -> None:
        self.directory, self._max_evidence_bytes = directory, max_evidence_bytes
        self.path = directory / NAME

    def incidents(self) -> tuple[list[Incident], int]:
        """The stored incidents, and the number that cannot be read, such as a later version's. Those stay in the
        file."""
        if not self.path.exists():
            return [], 0
        with self._connection("rw") as connection:
            exists = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'incidents'").fetchone()
            rows = connection.execute("SELECT record FROM incidents").fetchall() if exists else []
        found = []
        for (record,) in rows:
            with contextlib.suppress(msgspec.DecodeError):
                found.append(schema.decode(record))
        return sorted(found, key=lambda incident: -incident.began), len(rows) - len(found)

    def evidence(self, id: str) -> bytes | None:
        with self._connection("rw") as connection:
            row = connection.execute("SELECT page FROM evidence WHERE id = ?", (id,)).fetchone()
        return row[0] if row else None

    def write(self, incidents: Collection[Incident], evidence: Mapping[str, bytes], gone: Collection[str]) -> None:
        """Deletes, then writes the records, then the large pages. On a nearly full disk that order saves the most."""
        with self._connection("rwc") as connection:
            connection.executescript(_SCHEMA)
            with connection:
                for table in ("evidence", "incidents"):
                    connection.executemany(f"DELETE FROM {table} WHERE id = ?", [(id,) for id in gone])
            with connection:
                rows = [(incident.id, schema.encode(incident)) for incident in incidents]
                connection.executemany("INSERT OR REPLACE INTO incidents VALUES (?, ?)", rows)
            if evidence:
                with connection:
                    connection.executemany("INSERT OR REPLACE INTO evidence VALUES (?, ?)", evidence.items())
                    connection.execute(_TRIM, (self._max_evidence_bytes,))

    @contextlib.contextmanager
    def _connection(self, mode: str) -> Iterator[sqlite3.Connection]:
        """Opens the database. A reader asks for "rw" too, so that it can roll back what a killed writer left half
        done."""
        with contextlib.closing(sqlite3.connect(f"{self.path.absolute().as_uri()}?mode={mode}", uri=True)) as opened:
            yield opened
