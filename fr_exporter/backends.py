"""One row for each of PyTorch's recorders. Nothing else compares a backend's name.

A backend either records itself, or PyTorch records it through a hook on its process group. The two differ:

| | records itself | hooked |
|---|---|---|
| counters | the number of the last collective, or of the last send or receive | every call of the group, from 0 |
| a batch of sends and receives | one closing entry has the state of all | each entry has its own |
| a group with two backends | each half has its own numbers | the halves share theirs |
| a call that is captured in a CUDA graph | may leave an entry that never finishes | leaves no entry |
"""

from typing import NamedTuple


class Backend(NamedTuple):
    name: str  # as `Backend.name()` gives it, and as the names of its entries begin
    on_device: bool  # its ops run in order on a GPU's queue, and to finish is to succeed
    hooked: bool
    binding: str = "_dump_fr_trace"  # in torch._C._distributed_c10d; empty where we know of none
    handler: str = "fr_trace_json"  # of the control plane
    numbers_collectives: bool = False  # the group's own sequence number leaves out sends and receives
    dumps_alone: bool = False  # only a rank that times out writes a dump, since nothing tells its peers
    notice_seconds: float = 0.0  # how late it may notice that an op has finished, where that is bounded
    blind_to_batches_in: str = ""  # the release of torch that records a batch's transfers as finished at once
    retires_at_issue: bool = False  # its entries and counters show an op as finished as soon as it is called
    events: str = ""  # where its CUDA events come from: the "cache", or a "pool" for each group
    remedy: str = ""  # for a release of torch that has the backend and does not record it

    def is_blind_to_batches(self, version: str) -> bool:
        return bool(self.blind_to_batches_in) and version.startswith(f"{self.blind_to_batches_in}.")

    @property
    def queries_events(self) -> bool:
        """Whether a dump with entries calls into CUDA. Such a dump is taken from a running job only on request."""
        return self.on_device and not self.hooked

    @property
    def records_transfers(self) -> bool:
        return self.on_device or self.hooked

    @property
    def states_members(self) -> bool:
        """Whether its dumps list each group's members. Otherwise `pg_config` has one entry, which each new group
        overwrites."""
        return self.on_device or self.hooked

    @property
    def retired_is_finished(self) -> bool:
        """Whether a retired entry counts as finished, because its state may never read `completed`."""
        return not self.on_device or self.retires_at_issue


_NCCL2 = Backend(
    "nccl2",
    on_device=True,
    hooked=True,
    numbers_collectives=True,
    dumps_alone=True,
    notice_seconds=1.25,  # its watchdog looks once a second
    blind_to_batches_in="2.15",
    events="pool",
    remedy='use backend="nccl", or torch 2.15 or later',
)
NCCL = Backend(
    "nccl",
    on_device=True,
    hooked=False,
    binding="_dump_nccl_trace",
    handler="dump_nccl_trace_json",
    numbers_collectives=True,
    events="cache",
)
GLOO = Backend("gloo", on_device=False, hooked=False, remedy="use torch 2.8 or later")

# Devices come first: where only one recorder can be read, it is the first that holds anything.
BACKENDS = (
    NCCL,
    _NCCL2,
    _NCCL2._replace(name="nccl-lazy", numbers_collectives=False),  # it keeps no number at all
    NCCL._replace(name="xccl", binding="_dump_xccl_trace", handler="", events="", retires_at_issue=True),
    GLOO,
    GLOO._replace(hooked=True),  # from torch 2.16
)
UNNAMED = NCCL._replace(name="")  # where nothing says which recorder wrote a dump
TORCHCOMMS = Backend("torchcomms", True, True, "", "")  # outside PyTorch, so that no probe reads it
SILENT = ("fake",)  # backends that never communicate


def find(name: str, hooked: bool = False) -> Backend:
    """The row for a backend's name. `hooked` only chooses between rows of one name. An unknown backend that records
    itself is taken for a port of NCCL, and nothing is assumed of an unknown hooked one."""
    rows = [row for row in BACKENDS if row.name == name]
    if rows:
        return next((row for row in rows if row.hooked == hooked), rows[0])
    if hooked:
        return Backend(name, on_device=False, hooked=True)
    return NCCL._replace(name=name, binding="", handler="", events="")
