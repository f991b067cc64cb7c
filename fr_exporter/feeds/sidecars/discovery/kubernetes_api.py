"""The two calls that discovery makes of the Kubernetes API, and the few fields of a pod that it decodes."""

import contextlib
import http.client
import os
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import msgspec
from msgspec import Struct, field

from fr_exporter.feeds.sidecars.discovery.source import DiscoveryError
from fr_exporter.model.text import clean

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REPLY_SECONDS = 15
_LIST_SECONDS = 120
_WATCH_SECONDS = 60


class Overloaded(DiscoveryError):
    """The API server answered 429 or 5xx."""

    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.retry_after = float(retry_after) if retry_after.isdecimal() else 0.0


class Metadata(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class Spec(Struct, rename="camel"):
    node_name: str = ""


class ContainerStatus(Struct):
    started: bool = False


class PodStatus(Struct, rename="camel"):
    phase: str = ""
    ip: str = field(default="", name="podIP")
    container_statuses: list[ContainerStatus] = field(default_factory=list)


class Pod(Struct):
    metadata: Metadata
    spec: Spec = field(default_factory=Spec)
    status: PodStatus = field(default_factory=PodStatus)


class Page(Struct):
    metadata: Metadata
    items: list[Pod]


class _Event(Struct):
    type: str
    object: msgspec.Raw


class _Refusal(Struct):
    message: str


@dataclass(frozen=True)
class Api:
    host: str
    port: int
    account: Path  # the folder with `token` and `ca.crt`
    page_size: int = 500

    @classmethod
    def in_cluster(cls) -> "Api":
        """Raises ValueError."""
        if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
            raise ValueError("this works only in a pod, where KUBERNETES_SERVICE_HOST is set")
        return cls(host, int(os.environ.get("KUBERNETES_SERVICE_PORT", "443")), _ACCOUNT)

    def pages(self, namespace: str, selector: str) -> Iterator[Page]:
        """Lists pods page by page, in all namespaces if none is given. Raises DiscoveryError."""
        deadline = time.monotonic() + _LIST_SECONDS
        query = {"labelSelector": selector, "limit": str(self.page_size)}
        while time.monotonic() < deadline:
            with self._get(namespace, query, _REPLY_SECONDS) as reply:
                page = msgspec.json.decode(reply.read(), type=Page)
            yield page
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page
        raise DiscoveryError(f"the Kubernetes API took over {_LIST_SECONDS} s to list the pods")

    def changes(self, namespace: str, selector: str, since: str) -> Iterator[tuple[str, Pod]]:
        """Each event's type and pod, for a minute. Raises DiscoveryError, as when `since` is too long ago."""
        query = {
            "labelSelector": selector,
            "watch": "true",
            "resourceVersion": since,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        with self._get(namespace, query, _WATCH_SECONDS + _REPLY_SECONDS) as reply:
            for line in reply:
                event = msgspec.json.decode(line, type=_Event)
                if event.type == "ERROR":
                    raise DiscoveryError(_reason(bytes(event.object)))
                yield event.type, msgspec.json.decode(event.object, type=Pod)

    @contextlib.contextmanager
    def _get(self, namespace: str, query: dict[str, str], timeout: float) -> Iterator[http.client.HTTPResponse]:
        path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
        try:
            # Both are read each time, because the kubelet replaces them.
            token = (self.account / "token").read_text().strip()
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(self.account / "ca.crt")
        except OSError as error:
            raise DiscoveryError(f"cannot read the service account in {self.account}: {error.strerror}") from None
        connection = http.client.HTTPSConnection(self.host, self.port, timeout=timeout, context=context)
        try:
            connection.request("GET", f"{path}?{urlencode(query)}", headers={"Authorization": f"Bearer {token}"})
            reply = connection.getresponse()
            if reply.status != http.client.OK:
                message = f"the Kubernetes API answered {reply.status}: {_reason(reply.read(1 << 16))}"
                if reply.status == http.client.TOO_MANY_REQUESTS or reply.status >= http.client.INTERNAL_SERVER_ERROR:
                    raise Overloaded(message, reply.getheader("Retry-After", ""))
                raise DiscoveryError(message)
            yield reply
        except (OSError, http.client.HTTPException, msgspec.MsgspecError) as error:
            raise DiscoveryError(f"no usable answer from the Kubernetes API: {clean(str(error), 300)}") from None
        finally:
            connection.close()


def _reason(body: bytes) -> str:
    try:
        return clean(msgspec.json.decode(body, type=_Refusal).message, 300)
    except msgspec.MsgspecError:
        return clean(body.decode(errors="replace"))
