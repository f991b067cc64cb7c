"""Discovers sidecars by `k8s:SELECTOR[@NAMESPACE,...]:PORT`, which selects pods by label."""

import logging
import random
import re
import threading
import time
from collections.abc import Callable, Sequence

from fr_exporter.feeds.sidecars.discovery.kubernetes_api import Api, Overloaded, Pod
from fr_exporter.feeds.sidecars.discovery.source import DiscoveryError, Target, address, split_port

log = logging.getLogger(__name__)

_FORM = re.compile(r"k8s:(?P<selector>[^@:]+)(?:@(?P<namespaces>[^@:]*))?")
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_LONGEST_PAUSE_SECONDS = 60.0


class Pods:
    """Lists the pods once and then watches them, so that an unchanged cluster costs nothing, however large."""

    interval = 1.0

    def __init__(
        self,
        name: str,
        api: Api,
        selector: str,
        namespaces: Sequence[str],
        port: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.name = name
        self._watches = [_Watch(api, namespace, selector, port, _Backoff(clock)) for namespace in namespaces or [""]]

    def targets(self) -> list[Target]:
        return [target for watch in self._watches for target in watch.targets()]


def parse(text: str, api: Api | None = None) -> Pods:
    pods, port = split_port(text)
    if not (match := _FORM.fullmatch(pods)):
        raise ValueError("expected k8s:SELECTOR:PORT or k8s:SELECTOR@NAMESPACE,NAMESPACE:PORT")
    namespaces = [] if match["namespaces"] is None else list(dict.fromkeys(match["namespaces"].split(",")))
    for namespace in namespaces:
        if not _NAMESPACE.fullmatch(namespace):
            raise ValueError(f"{namespace!r} is not the name of a namespace")
    return Pods(text, api or Api.in_cluster(), match["selector"], namespaces, port)


class _Backoff:
    """Leaves an overloaded API server alone, for about twice as long after each refusal in a row."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._pause, self._until, self._message = 0.0, 0.0, ""

    def refused(self, error: Overloaded) -> None:
        self._pause = min(max(2 * self._pause, 2.0, error.retry_after), _LONGEST_PAUSE_SECONDS)
        self._until, self._message = self._clock() + self._pause * random.uniform(1.0, 1.25), str(error)

    def answered(self) -> None:
        self._pause = 0.0

    def check(self) -> None:
        """Repeats the last refusal until it is time to ask again."""
        if self._clock() < self._until:
            raise DiscoveryError(self._message)


class _Watch:
    """One watch request. Its thread ends within a minute and only `targets` starts the next, so it needs no closing."""

    def __init__(self, api: Api, namespace: str, selector: str, port: int, backoff: _Backoff) -> None:
        self._api, self._namespace, self._selector, self._port = api, namespace, selector, port
        self._backoff = backoff
        self._found: dict[tuple[str, str], Target] = {}
        self._version = ""  # up to which `_found` is right; empty when it must be listed afresh
        self._thread: threading.Thread | None = None

    def targets(self) -> list[Target]:
        if not (self._thread and self._thread.is_alive()):
            self._backoff.check()
            try:
                if not self._version:
                    self._list()
            except Overloaded as error:
                self._backoff.refused(error)
                raise
            self._thread = threading.Thread(target=self._follow, name="pod-watch", daemon=True)
            self._thread.start()
        return list(self._found.copy().values())

    def _list(self) -> None:
        self._found, version = {}, ""
        for page in self._api.pages(self._namespace, self._selector):
            version = page.metadata.resource_version
            for pod in page.items:
                self._note(pod, gone=False)
        self._version = version

    def _follow(self) -> None:
        try:
            for kind, pod in self._api.changes(self._namespace, self._selector, self._version):
                self._note(pod, gone=kind == "DELETED")
                self._version = pod.metadata.resource_version
            self._backoff.answered()
        except Overloaded as error:
            self._backoff.refused(error)  # the watch goes on from the same version, since a list would cost far more
        except DiscoveryError as error:
            log.debug("pod watch ended", extra={"fields": {"detail": str(error)}})
            self._version = ""  # the list that follows reports the fault if it lasts

    def _note(self, pod: Pod, *, gone: bool) -> None:
        key = (pod.metadata.namespace, pod.metadata.name)
        if not gone and _running(pod):
            self._found[key] = Target(address(pod.status.ip, self._port), *key, pod.spec.node_name)
        else:
            self._found.pop(key, None)


def _running(pod: Pod) -> bool:
    """Whether to poll the pod. That includes one that is unready or being deleted, whose sidecar has the last
    verdict."""
    status = pod.status
    if status.phase == "Pending":  # which it stays for as long as any one container has not started
        return bool(status.ip) and any(container.started for container in status.container_statuses)
    return bool(status.ip) and status.phase not in ("Succeeded", "Failed")
