"""The type of a stack that is read from outside its process, as by py-spy."""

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
    def of_the_work(self) -> tuple[Frame, ...]:
        """A forked worker's stack goes on with the frames that its rank had at the fork."""
        loop = next((depth for depth, frame in enumerate(self.frames) if frame.function == "_worker_loop"), None)
        return self.frames if loop is None else self.frames[: loop + 1]

    @property
    def command(self) -> str:
        return f"py-spy dump --nonblocking --pid {self.pid}"
