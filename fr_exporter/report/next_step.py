"""Advises what to do when there is no culprit, which is how to get the missing evidence."""

from fr_exporter.model.gap import Gap
from fr_exporter.model.rank import Ending
from fr_exporter.model.sight import Coverage
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.source import Source
from fr_exporter.model.verdict import Cause, Doubt, Reason, State
from fr_exporter.report.rank_ranges import named

RECORD = (
    "Before the next run, set TORCH_FR_BUFFER_SIZE=2000 (up to torch 2.10 also TORCH_NCCL_TRACE_BUFFER_SIZE=2000 and "
    "TORCH_NCCL_DUMP_ON_TIMEOUT=1), and point TORCH_FR_DUMP_TEMP_FILE into a folder that exists and outlives the job; "
    "or start it with `fr-exporter run`."
)
_WATCH = "Start the next run with `fr-exporter run`, whose probe sees every rank and its stack."
_STANDSTILL = (
    "See what the ranks wait for at that line: a file server, a store or a service that they all use. If the work "
    "is meant to take this long, declare it with `probe.expected_pause`."
)
_GPU_OR_LINK = (
    "for a failed GPU with `dmesg | grep Xid` and `nvidia-smi`, and then for a link that is down with `ibstat`."
)
_HARDWARE = f"On the nodes of the ranks that wait, look {_GPU_OR_LINK}"


def next_step(job: WorldStatus) -> str:
    verdict, world = job.verdict, job.world
    if verdict.state is State.STANDSTILL:
        return _STANDSTILL
    if verdict.doubts:
        return _for_a_doubt(job, verdict.doubts[0])
    if verdict.state is State.NO_DATA:
        return _for_no_data(job)
    if verdict.state is State.HEALTHY:
        return ""
    if job.source == Source.LOGS and not world.ranks:
        return f"Add the launcher's log, or each rank's own, to see which rank did not time out. {_WATCH}"
    if verdict.blind:
        return _HARDWARE
    if len(world.ranks) < world.size and (job.live or world.coverage is Coverage.OUT_OF_SCOPE):
        return _find(job, "the other ranks")
    if not world.sized and not job.live:
        return f"Nothing here states the job's size, so its last ranks may be missing: give --world-size. {_WATCH}"
    if job.source == Source.LOGS:
        return f"The log does not say whom they wait for; dumps would. {RECORD}"
    if any(world.groups[wait.group].on_device for wait in verdict.waits):
        marks = "" if job.live else " Under `fr-exporter run`, the next such hang would show which GPU is behind."
        return f"Every rank has made the call. {_HARDWARE}{marks}"
    return "No rank is seen to be missing. Look at the network between those that wait."


def _for_a_doubt(job: WorldStatus, doubt: Doubt) -> str:
    world, who = job.world, named(doubt.ranks)
    rank = world.ranks.get(doubt.ranks[0])
    if rank is None:
        if doubt.ranks[0] in world.set_aside and job.source == Source.LOGS:
            return f"Give the whole log, or each rank's own, to see which of them waited. {_WATCH}"
        if doubt.ranks[0] in world.set_aside and not job.live:
            return f"Look for another copy of the dump of {who}, and read the end of its log."
        return _find(job, who)
    if doubt.code is Reason.AWAITED_GROUP:
        return f"Where {who} run{'s' * (len(doubt.ranks) == 1)}, look {_GPU_OR_LINK}"
    if doubt.code is Reason.LOOPING:
        return f"Look for a loop on {who} that does not end, such as a generation with no end token."
    if doubt.cause is Cause.MISMATCH:
        return "Compare the two sides' arguments, and the code that called them."
    if rank.end and rank.end.how is Ending.CRASHED:
        return f"Read the traceback of {who}, at the end of its log."
    if rank.end:
        return f"Read the end of the log of {who}, and the node's kernel log for an out-of-memory kill."
    if rank.stack:
        return f"Read the stack of {who}: it shows what the recorder cannot."
    if job.live:
        return f"Take the stack of {who} with py-spy dump."
    if rank.unfinished:
        return f"Compare the last calls of {who} with the others', and look for Xid errors on the node. {_WATCH}"
    return f"Read the last lines that {who} logged. {_WATCH}"


def _find(job: WorldStatus, who: str) -> str:
    world = job.world
    if world.coverage is Coverage.OUT_OF_SCOPE:
        return f"This exporter sees only {named(list(world.ranks))}. The hub, or the alert, joins every pod's view."
    if world.coverage is Coverage.UNREACHABLE:
        return f"Check that the pod and the sidecar of {who} are running, and that the hub can reach them."
    if world.coverage is Coverage.UNLOGGED:
        return f"Read the last lines that {who} logged, or add that log here, and check the node. {_WATCH}"
    if any(world.groups[wait.group].dumps_alone for wait in job.verdict.waits):
        return f"Read the last lines that {who} logged, and check that no host's dumps were left behind. {_WATCH}"
    return (
        f"Add the dump of {who}, since each host writes to its own disk, or the job's log. "
        "Where a rank wrote none, check whether its process or its node died."
    )


def _for_no_data(job: WorldStatus) -> str:
    world = job.world
    if job.live:
        return "Run `fr-exporter doctor` beside the job, and read the exporter's log."
    if job.source == Source.LOGS:
        return "Add the logs of the other ranks and of the launcher, and any dumps."
    if not world.ranks:
        return f"Look for whole copies of these dumps, or add the job's log. {RECORD}"
    if any(Gap.UNRECORDED_FINISH in rank.gaps for rank in world.ranks.values()):
        return "If the job did hang, look for Xid errors and link faults, and read its log."
    if not world.sized:
        return "Give --world-size, copy the dumps with their times (`cp -p`, `rsync -t`), or add the job's log."
    if not any(rank.trace for rank in world.ranks.values()):
        return "These dumps have no entries. Add the job's log, or dump with entries, which carry the times."
    if len(world.ranks) == world.size:
        return "Copy the dumps with their times (`cp -p`, `rsync -t`), or add the job's log."
    return "Add the other ranks' dumps, since each host writes to its own disk, or the job's log."
