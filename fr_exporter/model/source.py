"""The kinds of input that a world can be seen through."""

from enum import Enum


class Source(str, Enum):
    PROBE = "probe"
    DUMPS = "dumps"
    LOGS = "logs"
    CONTROL_PLANE = "control_plane"
    SIDECARS = "sidecars"  # a hub's view of its sidecars' probes
    SIDECAR_DUMPS = "sidecar_dumps"  # and of their dumps

    def __str__(self) -> str:
        return self.value
