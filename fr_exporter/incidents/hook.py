"""Runs the user's command. The incident goes to its standard input, and nothing of the job's goes anywhere else."""

import contextlib
import json
import logging
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence

from fr_exporter.incidents.archive import Archive
from fr_exporter.incidents.record import document
from fr_exporter.model.incident import Incident, IncidentAction, Outcome

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 120.0
_AT_ONCE = 4  # a lost switch hangs a hundred jobs together
_SAVE_SECONDS = 5.0
_SHOWN_BYTES = 2000


class Hook:
    def __init__(
        self,
        command: Sequence[str],
        archive: Archive,
        count: Callable[[str, bool], None],
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        self._command, self._archive, self._count, self._timeout = command, archive, count, timeout
        self._turns = threading.Semaphore(_AT_ONCE)
        self.busy: set[str] = set()  # with these incidents

    def start(self, incident: Incident) -> None:
        self.busy.add(incident.id)
        self._archive.index.mark(incident.id, IncidentAction.ON_HANG)
        threading.Thread(target=self._work, args=(incident.id,), daemon=True).start()

    def _work(self, id: str) -> None:
        try:
            # The command may well end this exporter, and the next one must know that it has run.
            self._archive.catch_up(_SAVE_SECONDS)
            with self._turns:
                incident = self._archive.index.get(id)
                if incident is None or incident.outcome is Outcome.RESUMED:
                    return
                problem, output = self._run(json.dumps(document(incident)) + "\n")
            self._count("on_hang", not problem)
            fields = {"incident": id, "output": output[-_SHOWN_BYTES:].decode(errors="replace").strip()}
            if problem:
                log.error("--on-hang failed", extra={"fields": fields | {"why": problem}})
            else:
                log.info("--on-hang has run", extra={"fields": fields})
        finally:
            self.busy.discard(id)

    def _run(self, record: str) -> tuple[str, bytes]:
        environment = {name: value for name, value in os.environ.items() if name != "FR_EXPORTER_NOTIFY"}
        pipe = subprocess.PIPE
        try:
            child = subprocess.Popen(
                self._command,
                stdin=pipe,
                stdout=pipe,
                stderr=subprocess.STDOUT,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            return f"cannot run it: {error.strerror}", b""
        with child:
            try:
                output, _ = child.communicate(record.encode(), self._timeout)
            except subprocess.TimeoutExpired as expired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                return f"killed after {self._timeout:g} s", expired.output or b""
        return f"exit status {child.returncode}" if child.returncode else "", output
