"""A stack that no probe can give, and that only another process can read."""

from dataclasses import dataclass

from fr_exporter.model.trace import Frame


@dataclass(frozen=True, slots=True)
class OutsideStack:
    """The stack of a rank that has fallen silent, or of the DataLoader worker that a rank waits on."""

    pid: int  # as the rank's own container numbers it
    of_worker: bool
    frames: tuple[Frame, ...] = ()  # innermost first
    problem: str = ""  # why there are none; empty while they are being read

    @property
    def command(self) -> str:
        return f"py-spy dump --nonblocking --pid {self.pid}"
