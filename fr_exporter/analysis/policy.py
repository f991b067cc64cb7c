"""Every tolerance of the verdict and of paging, each with its reason. Times are in seconds."""

from dataclasses import dataclass, field

from fr_exporter.analysis.speed.policy import SpeedPolicy
from fr_exporter.model.rank import NEARLY_TIMED_OUT


@dataclass(frozen=True, slots=True)
class Policy:
    # Set by flags.
    stall_after: float = 10.0
    page_after: float = 240.0  # leaves one of five minutes for the way to the pager
    page_at_timeout_fraction: float = 0.5
    page_slow_after: float = 1800.0
    act_after: float | None = None  # None acts when the world pages

    # Timeouts.
    default_timeout: float = 600.0  # NCCL's, for a wait whose own is not known
    nearly_timed_out: float = NEARLY_TIMED_OUT  # of a timeout, since a wait is seen to begin a little late
    last_page_fraction: float = 0.8  # of a timeout: the rest must cover a scrape, the rules and Alertmanager
    known_pause_factor: float = 3.0  # a known pause may take this many times as long as it has before
    dump_delay: float = 60.0  # from a timeout to the last of its dumps
    burst: float = 1.0  # asynchronous calls that are this close together time out together

    # Ranks are not seen at one moment.
    clock_slack: float = 2.0  # between hosts' clocks and a file server's
    sight_lag: float = 2.5  # the most that a probe's counters can be older than its heartbeat
    missed_heartbeats: float = 2.0  # a probe that has been silent for less is still heard

    # Endings.
    same_moment: float = 1.0  # one bug often crashes several ranks this far apart
    waited_before_abort: float = 2.0  # NCCL's watchdog aborts a rank that waits, which looks like a kill
    aftermath: float = 5.0  # ranks that fail this soon after a hang was last seen have failed of it
    aborted_calls_pass: float = 90.0  # an aborted communicator lets calls through until PyTorch ends the process
    failed_calls_pass: float = 3.0  # gloo retires a failed call like a finished one
    launchers_turn: float = 60.0  # once a rank has failed, torchrun gives the rest 30 s and may then restart them

    speed: SpeedPolicy = field(default_factory=SpeedPolicy, kw_only=True)

    # What is news.
    old_dumps: float = 600.0  # older ones are a post-mortem
    restart_overlap: float = 10.0  # a job's next attempt can begin while the last one's ranks still end

    def long_wait(self, timeout: float | None) -> float:
        """How long a rank may wait for peers that are getting on with other calls, as a pipeline's stages do."""
        return max(min(3 * self.stall_after, (timeout or self.default_timeout) / 3), 1.5 * self.stall_after)

    def hang_allowance(self, timeout: float) -> float:
        return min(self.page_after, self.page_at_timeout_fraction * timeout)

    def slow_allowance(self, timeout: float) -> float:
        return max(min(self.page_slow_after, self.last_page_fraction * timeout), self.hang_allowance(timeout))
