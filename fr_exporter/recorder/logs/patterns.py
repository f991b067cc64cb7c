"""Holds the table of the lines that are read in a log. tests/recorder/test_log_patterns.py tests each row."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick

from fr_exporter.recorder.logs import builders as build
from fr_exporter.recorder.logs.builders import SIGNAL_WORDS, Builder, Match
from fr_exporter.recorder.logs.events import Fatality, Fragment, Meaning, Progress


class Pattern(NamedTuple):
    name: str
    signs: tuple[str, ...]  # a line is tried only if it holds one of these texts
    regex: str  # its optional groups are what a cut line lacks
    gives: Builder | Fragment | Meaning  # a Meaning is looked for only in an error, and the file of its innermost frame
    common: bool = False  # a healthy job may print its signs on every line


_N = "[0-9]{1,20}"
_RANK = "[0-9]{1,6}"
_RANKS = r"\[(?P<ranks>[0-9, ]+)\]"
_ENQUEUED = rf"(?:.{{0,200}}?ast enqueued (?:\w+ )?work: (?P<enqueued>-?{_N}),"
_COMPLETED = rf"(?:.{{0,80}}? last completed (?:\w+ )?work: (?P<completed>-?{_N})"
_FINGERPRINT = (
    rf"Rank ({_RANK}) is running (?:inconsistent )?collective: CollectiveFingerPrint\((?:SequenceNumber=({_N})(?:, )?)?"
    r"OpType=(\w+)(?:\)|, TensorShape=\[([0-9, \[\]]*)\], TensorDtypes=([\w ]+),)"
)

# Of the rows that build an event, the first that matches a line stands. So does the first meaning.
PATTERNS = (
    # A watchdog
    Pattern(
        "a collective timed out",
        ("collective operation t", ", Timeout(ms)="),
        rf"(?:collective operation timeout|Work(?=[A-Z]\w+\(.*\) ran for)|Work (?=Work.*timed out in blocking))"
        rf"(?:(?:: )?(?:Work)?([A-Z]\w+)\((?:SeqNum=({_N}), ?)?(?:OpType=(\w+), ?)?"
        rf"(?:NumelIn=({_N}), NumelOut=({_N}),)?"
        rf"(?:.{{0,200}}?Timeout\(ms\)=({_N})\)(?: ran for ({_N}) )?)?)?",
        build.timeout,
    ),
    Pattern(
        "an nccl2 operation timed out",
        ("Operation timed out", "[TC][rank="),
        rf"\[TC\]\[rank=({_RANK})\]\[name=([^\]]*)\] Operation timed out(?: after ({_N}) ms)?",
        build.nccl2_timeout,
    ),
    Pattern(
        "the counters at a failure",
        ("Timeout at NCCL work", "Timeout at HCCL work", "detected by watchdog"),
        rf"(?:Timeout at \w+ work|watchdog at work(?: sequence id)?): (?P<failed>{_N})[ ,]{_ENQUEUED}{_COMPLETED})?)?",
        build.counters,
    ),
    Pattern(
        "a dump signal",
        ("a dump signal", "a timeout signal", "a global timeout"),
        rf"Received a (?:global )?(?:(?:dump|timeout) signal|timeout)"
        rf"(?:.{{0,60}}? from +rank (?P<signaller>{_RANK})[ .])?"
        rf"{_ENQUEUED}{_COMPLETED}\.)?)?",
        build.counters,
    ),
    Pattern(
        "a watchdog got stuck",
        ("watchdog got stuck", "Heartbeat monitor timed out", "watchdog hang"),
        r"(?:ProcessGroup\w+'s )?watchdog got stuck|Heartbeat monitor timed out"
        r"|Terminating the process.{0,80}watchdog hang",
        build.stuck_watchdog,
    ),
    Pattern(
        "a watchdog ended with an error",
        ("terminated with exception",),
        r"watchdog thread terminated with exception: (?=\S)",
        build.watchdog_error,
    ),
    Pattern(
        "what follows a failed wait",
        ("operations have failed", "To avoid data inconsistency", "to signal dumping", "of the failed collective"),
        r"Some \w+ operations have failed or timed out|To avoid data inconsistency, we are taking"
        r"|First PG on this rank to signal dumping|Stack trace of the failed collective",
        build.waited,
    ),
    # PyTorch's own reports
    Pattern(
        "the desync report's timeout",
        ("Timeout at collective",),
        rf"\[({_RANK})\] Timeout at collective: (\w+), #({_N})",
        build.reported_timeout,
    ),
    Pattern(
        "ranks that did not join",
        ("didn't join collective",),
        rf"{_RANKS} finished collective #(?P<sequence>{_N}), but didn't join collective",
        build.report(Progress.NOT_JOINED),
    ),
    Pattern(
        "ranks that never joined",
        ("are the lagging ranks",),
        rf"ranks {_RANKS} are the lagging ranks",
        build.report(Progress.NOT_JOINED),
    ),
    Pattern(
        "ranks that did not finish",
        ("didn't finish collective",),
        rf"{_RANKS} joined but didn't finish collective #(?P<sequence>{_N})",
        build.report(Progress.NOT_FINISHED),
    ),
    Pattern(
        "ranks that started", ("] started ",), rf"{_RANKS} started [A-Z_]{{4}}", build.report(Progress.STARTED), True
    ),
    Pattern(
        "ranks that finished",
        ("] finished ",),
        rf"{_RANKS} finished [A-Z_]{{4}}",
        build.report(Progress.FINISHED),
        True,
    ),
    Pattern(
        "ranks that missed a monitored barrier",
        ("monitoredBarrier",),
        r"Ranks? (?P<ranks>[0-9][0-9, ]*) failed to pass monitoredBarrier",
        build.report(Progress.MISSED_BARRIER),
    ),
    Pattern(
        "a rank that reached a monitored barrier",
        ("monitoredBarrier",),
        r"successfully reached monitoredBarrier|timed out in monitoredBarrier",
        build.waited,
    ),
    Pattern(
        "the fingerprint check",
        ("mismatch between collectives",),
        rf"{_FINGERPRINT}(?:.{{0,2000}}? but {_FINGERPRINT})?",
        build.failed_check,
    ),
    # Launchers
    Pattern(
        "torchrun's first failure",
        ("exitcode",),
        rf"failed \(exitcode: (-?[0-9]{{1,4}})\) local_rank: ({_RANK}) \(pid: ([0-9]{{1,9}})\)",
        build.failure,
    ),
    Pattern(
        "the job is being stopped",
        (" closing signal ", " CANCELLED AT "),
        r"process ([0-9]{1,9}) closing signal | CANCELLED AT ",
        Fragment.STOPPING,
    ),
    Pattern("torchrun's root cause", ("Root Cause (first",), r"Root Cause \(first observed", Fragment.ROOT_CAUSE),
    Pattern(
        "a rank in its summary",
        ("(local_rank: ",),
        rf"rank +: ({_RANK}) \(local_rank: ({_RANK})",
        Fragment.SUMMARY_RANK,
    ),
    Pattern(
        "a status in its summary",
        ("exitcode",),
        r"exitcode +: (-?[0-9]{1,4}) \(pid: ([0-9]{1,9})",
        Fragment.SUMMARY_STATUS,
    ),
    Pattern(
        "a task of srun's died",
        ("srun: error: ",),
        rf"srun: error: \S+ task (?P<number>{_RANK}): (?P<signal>{SIGNAL_WORDS})",
        build.killed(is_rank=False),
    ),
    Pattern(
        "a process of mpirun's died",
        ("exited on signal",),
        rf"process rank (?P<number>{_RANK}) with PID .{{0,200}}? exited on signal (?P<signal>[0-9]{{1,2}})",
        build.killed(is_rank=False),
    ),
    Pattern(
        "a spawned process died",
        ("terminated with signal",),
        rf"process (?P<number>{_RANK}) terminated with signal (?P<signal>SIG[A-Z0-9]{{1,8}})",
        build.killed(is_rank=False),
    ),
    Pattern(
        "a process of Lightning's died",
        ("terminated with code",),
        rf"\[rank: (?P<number>{_RANK})\] Child process with PID {_N} terminated with code -(?P<signal>[0-9]{{1,2}})",
        build.killed(is_rank=True),
    ),
    Pattern(
        "Python's fault handler",
        ("Fatal Python error",),
        rf"Fatal Python error: (?P<signal>{SIGNAL_WORDS})",
        build.killed(is_rank=True),
    ),
    Pattern(
        "a kill for lack of memory",
        ("oom-kill", "oom_kill", "OOMKilled", "Out Of Memory", "ut of memory: Kill", "running low on memory"),
        r"oom[-_]kill|OOMKilled|Out Of Memory|ut of memory: Kill|running low on memory",
        build.error(Fatality.OUT_OF_MEMORY),
    ),
    Pattern(
        "the scheduler's job id",
        ("SLURM_JOB", " CANCELLED AT ", "StepId="),
        rf"(?:SLURM_JOB_?ID ?[=:] ?|\*\*\* (?:JOB|STEP) |StepId=)({_N})",
        build.job_id,
    ),
    Pattern(
        "lines that Ray hid", ("across cluster]",), rf"\[repeated ({_RANK})x across cluster\]", Fragment.REPEATED, True
    ),
    # Errors
    Pattern("a traceback", ("Traceback (most",), r"Traceback \(most recent call last\)", Fragment.TRACEBACK),
    Pattern("a frame", ('", line ',), r'File \\?"+(.*?)\\?"+, line ([0-9]{1,9}), in ([\w<>]+)', Fragment.FRAME),
    Pattern(
        "an exception",
        ("Error", "Exception", "Interrupt", "SystemExit"),
        r"(?<![\w.])[\w.]*(?:Error|Exception|Interrupt|Exit)(?=: |:?\s*$| \[repeated)",
        Fragment.EXCEPTION,
        True,
    ),
    Pattern(
        "a kernel gave up waiting",
        ("DeepEP ", "SymmetricMemory::"),
        r"DeepEP (?!error)[\w ]{0,40}timeout(?: check| for|,| \()|SymmetricMemory::\w+: rank [0-9]+ failed to",
        build.error(Fatality.KERNEL_TIMEOUT, Meaning.GAVE_UP),
    ),
    Pattern(
        "native code aborts",
        ("what():", "(): invalid ", "double free", "corrupted ", "Memory access fault"),
        r"what\(\): +(?=\S)|\w+\(\): invalid (?:pointer|size|next)|double free or corruption"
        r"|corrupted (?:size|double|top)|Memory access fault by GPU",
        build.error(Fatality.ABORT),
    ),
    Pattern(
        "PyTorch logs an error",
        ("]:[E", "]:[F", "[E ProcessGroup", "[F ProcessGroup"),
        r"\[[EF](?:[0-9]{3,4} [0-9:.]+)? [\w.]+:[0-9]+\]",
        build.error(Fatality.UNPLACED),
    ),
    Pattern(
        "any other error",
        (
            "ERROR",
            "rror:",
            "FATAL",
            "Fatal",
            "CRITICAL",
            "NCCL WARN",
            "Xid",
            "SIG",
            "Killed",
            "Aborted",
            "Segmentation",
        ),
        r"\b(?:ERROR|FATAL|CRITICAL|NCCL WARN|Xid|SIG(?:SEGV|BUS|FPE|ILL|ABRT|KILL)|Killed|Aborted)\b"
        r"|Segmentation fault|\b(?:[Ee]rror|Fatal[\w ]{0,20}): (?!\s*[-+]?[0-9.]+(?:e[-+]?[0-9]+)?(?:[\s,%|]|$)|nan\b)",
        build.error(Fatality.UNPLACED),
        True,
    ),
    Pattern(
        "any other failure",
        (".cpp:", ".cc:", "imed out", "core dumped", "Bus error", "Illegal instr", "Floating point ex", "failed with"),
        r"\b[EF][0-9]{3,4} [0-9:.]+ |\b[Tt]imed out\b|core dumped|Bus error|Illegal instruction"
        r"|Floating point exception|failed with (?:exit|error|code|status)",
        build.error(Fatality.UNPLACED),
        True,
    ),
    # What an error means
    Pattern("DeepEP gave up", ("DeepEP ",), r"DeepEP.{0,60}timeout|launch failure.*\n.*deep_ep/", Meaning.GAVE_UP),
    Pattern("a kernel ended itself", (), r"unspecified launch failure", Meaning.TRAP),
    Pattern(
        "the device failed",
        (),
        r"OutOfMemoryError|^[\w.]*:? ?(?:CUDA|HIP|XPU|NPU) (?:\w+ )?(?:error: |out of memory)(?!.*peer GPU)"
        r"|ECC error",
        Meaning.OWN,
    ),
    Pattern(
        "a timeout in something other than ranks",
        (),
        r"^(?:Type|Key|Value|Name|Attribute|Import)Error.*(?i:timeout)"
        r"|^(?:requests|urllib3?|botocore|httpx|subprocess)\."
        r"|DataLoader timed out|HTTPS?Connection|\n.*/(?:socket|ssl|http/client|dataloader)\.py$",
        Meaning.OWN,
    ),
    Pattern(
        "a wait for other ranks timed out",
        ("Timed out waiting", "Socket Timeout", "wait timeout after", "waiting for clients", "imeout waiting for key"),
        r"(?i)^.*(?:time[d_ ]*out|monitoredBarrier|deadline.exceeded)",
        Meaning.GAVE_UP,
    ),
    Pattern(
        "a peer or the launcher went first",
        (),
        r"(?i)^.*(?:Dist\w*Error|[NHXR]CCL|gloo|CheckpointException|ray\.exceptions|KeyboardInterrupt"
        r"|SystemExit|SIGTERM|signal: Terminated|peer GPU|mismatch between collectives)"
        r"|^RuntimeError: (?:Connection|Broken pipe)"
        r"|\n.*torch/distributed/(?:distributed_c10d|rendezvous)\.py$",
        Meaning.LOST_PEER,
    ),
)
_COMPILED = [(pattern, re.compile(pattern.regex)) for pattern in PATTERNS]
_SIGNS = [(sign, row) for row, own in enumerate(PATTERNS) if not isinstance(own.gives, Meaning) for sign in own.signs]
_SEARCH = BytesAhoCorasick([sign.encode() for sign, _ in _SIGNS])


def rows_with_signs(text: str) -> list[int]:
    found = _SEARCH.find_matches_as_indexes(text.encode(errors="replace"), overlapping=True)
    return sorted({_SIGNS[index][1] for index, _, _ in found})


def matches(text: str) -> Iterator[tuple[Pattern, Match]]:
    """The rows that a line matches, apart from the meanings."""
    for pattern, regex in map(_COMPILED.__getitem__, rows_with_signs(text)):
        if match := regex.search(text):
            yield pattern, match


@functools.lru_cache(maxsize=256)
def meaning_of(error: str, file: str = "") -> Pattern | None:
    text = f"{error[:2000]}\n{file}"
    return next((row for row, regex in _COMPILED if isinstance(row.gives, Meaning) and regex.search(text)), None)
