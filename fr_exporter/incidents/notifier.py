"""Posts incidents to a webhook. Its URL is a secret, so no message here quotes it or an error that might."""

import http.client
import json
import logging
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from http import HTTPStatus

from fr_exporter import __version__
from fr_exporter.incidents.index import IncidentIndex
from fr_exporter.incidents.record import document
from fr_exporter.model.incident import Incident, IncidentAction
from fr_exporter.report.incident import chat_message

log = logging.getLogger(__name__)

GIVE_UP_SECONDS = 3600.0
_TIMEOUT_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 60.0
_WORTH_RETRYING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses redirects. urllib would follow one with a GET, and the lost message would count as sent."""

    def redirect_request(self, *_: object) -> None:
        return None


class Notifier:
    """Sends the messages that incidents still lack, so with a state directory they outlast a restart."""

    def __init__(self, url: str, page_url: str, index: IncidentIndex, count: Callable[[str, bool], None]) -> None:
        self._url, self._page_url, self._index, self._count = url, page_url, index, count
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._wake = threading.Event()
        self._retries: dict[str, tuple[float, float]] = {}  # by incident: when, and after how long a pause
        threading.Thread(target=self._work, daemon=True).start()

    def wake(self) -> None:
        self._wake.set()

    def has_tried(self, incident: Incident) -> bool:
        return not owed(incident, time.time()) or incident.id in self._retries

    def _work(self) -> None:
        while True:
            self._wake.wait(0.25 if self._retries else None)
            self._wake.clear()
            ids = [incident.id for incident in reversed(self._index.incidents()) if owed(incident, time.time())]
            self._retries = {id: retry for id, retry in self._retries.items() if id in ids}
            for id in ids:
                retry_at, pause = self._retries.get(id, (0.0, 0.5))
                if time.monotonic() >= retry_at and (incident := self._index.get(id)):
                    if self._tell(incident):
                        self._retries.pop(id, None)
                    else:
                        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                        self._retries[id] = (time.monotonic() + pause, pause)

    def _tell(self, incident: Incident) -> bool:
        """Posts one message, and returns False if it is worth another try. An incident that has ended needs only
        one."""
        problem, final = self._post(incident)
        self._count("notify", not problem)
        if problem:
            log.warning(
                "cannot notify", extra={"fields": {"incident": incident.id, "why": problem, "retry": not final}}
            )
        if final:
            self._index.mark(
                incident.id, IncidentAction.NOTIFY if incident.ended is None else IncidentAction.NOTIFY_END
            )
        return final

    def _post(self, incident: Incident) -> tuple[str, bool]:
        link = f"{self._page_url}/incident?id={incident.id}" if self._page_url else ""
        body = json.dumps({"text": chat_message(incident, link), **document(incident)}).encode()
        headers = {"Content-Type": "application/json", "User-Agent": f"fr-exporter/{__version__}"}
        try:
            with self._opener.open(urllib.request.Request(self._url, body, headers), timeout=_TIMEOUT_SECONDS):
                return "", True
        except urllib.error.HTTPError as error:
            error.close()
            return f"status {error.code}", error.code < 500 and error.code not in _WORTH_RETRYING
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", None)
            return type(cause if isinstance(cause, Exception) else error).__name__, False


def owed(incident: Incident, now: float) -> bool:
    if IncidentAction.REPORT not in incident.done or now - incident.seen > GIVE_UP_SECONDS:
        return False
    return (IncidentAction.NOTIFY if incident.ended is None else IncidentAction.NOTIFY_END) not in incident.done
