# fr-exporter's rules. docs/alerts.md has the runbooks, and says when these rules name nobody.
#
# The verdict runs every few seconds, so it never reads the positions of ranks that run.
#
# A world is one init_process_group; a view is what one exporter sees of a world. A value followed by
# "# threshold: NAME" may be edited here, and the chart replaces it with prometheusRule.thresholds.NAME.
groups:
  # One group, because each rule reads the results of those above it.
  - name: fr-exporter.verdict
    interval: 5s
    rules:
      # ---- Which views count ----

      # Since when some rank of the view has made no progress.
      - record: view:fr_still_since:timestamp
        expr: |
          max by (namespace, training_job, world, instance, source, attempt) (fr_world_info)
          * on (namespace, training_job, world, instance) group_left () max by (namespace, training_job, world, instance) (
            fr_world_first_stop_timestamp_seconds or fr_world_last_seen_timestamp_seconds
          )

      - record: job:fr_newest_attempt:timestamp
        expr: |
          topk by (namespace, training_job) (1, max by (namespace, training_job, attempt) (
            fr_world_start_timestamp_seconds
            * on (namespace, training_job, world, instance) group_left (attempt)
              group by (namespace, training_job, world, instance, attempt) (fr_world_info)
          ))

      # When each view joined its world, by the first rank of each of its hosts; 0 for dumps.
      - record: host:fr_joined:timestamp
        expr: |
          group by (namespace, training_job, world, instance, rank, pod, node) (fr_rank_info{local_rank=~"0|"})
          * on (namespace, training_job, world, instance) group_left () max by (namespace, training_job, world, instance) (
            fr_world_start_timestamp_seconds or 0 * fr_world_size
          )

      - record: view:fr_current:info
        expr: |
          group by (namespace, training_job, world, instance, source) (
            view:fr_still_since:timestamp
            # Another attempt has begun since it stopped. Worlds of one attempt run side by side by right.
            unless (
              view:fr_still_since:timestamp < on (namespace, training_job) group_left () job:fr_newest_attempt:timestamp
              unless (
                view:fr_still_since:timestamp{source!="dumps"}
                and on (namespace, training_job, attempt) job:fr_newest_attempt:timestamp
              )
            )
            # Run again under the same name: a later view has one of its ranks.
            unless on (namespace, training_job, world, instance) (
              host:fr_joined:timestamp
              < on (namespace, training_job, world, rank) group_left ()
                max by (namespace, training_job, world, rank) (host:fr_joined:timestamp)
            )
            unless on (namespace, training_job, world, instance) (
              time() - fr_world_last_seen_timestamp_seconds > 600 # threshold: dumpMaxAgeSeconds
              and on (namespace, training_job, world, instance) fr_world_info{source="dumps"}
            )
          )

      # Ranks that run or wait are too many to record, and no rule below needs them one by one.
      - record: rank:fr_state:info
        expr: |
          group by (namespace, training_job, world, rank, state) (
            fr_rank_state{state=~"idle|silent|exited|failed|dead"}
            and on (namespace, training_job, world, instance) view:fr_current:info
          )

      - record: view:fr_ranks:count
        expr: |
          max by (namespace, training_job, world, instance, pod, state) (fr_world_ranks)
          and on (namespace, training_job, world, instance) view:fr_current:info

      - record: world:fr_ranks:count
        expr: sum by (namespace, training_job, world, state) (view:fr_ranks:count)

      - record: world:fr_unseen_ranks:count
        expr: |
          clamp_min(
            max by (namespace, training_job, world) (
              fr_world_size and on (namespace, training_job, world, instance) view:fr_current:info
            )
            - sum by (namespace, training_job, world) (world:fr_ranks:count),
            0
          )

      # An exporter that sees all there is to see knows more than these rules, and its verdict stands.
      # The other views are joined here.
      - record: view:fr_joined:info
        expr: |
          view:fr_current:info
          unless on (namespace, training_job, world) (
            count by (namespace, training_job, world) (view:fr_current:info) == 1
            and on (namespace, training_job, world) (
              world:fr_unseen_ranks:count == 0 or view:fr_current:info{source="dumps"}
            )
          )

      # ---- Who waits for whom. Only a rank with no progress for --stall-after exports a wait. ----

      - record: call:fr_waiting_sequence:min
        expr: |
          min by (namespace, training_job, world, group, signature, queue) (
            fr_collective_waiting_sequence and on (namespace, training_job, world, instance) view:fr_joined:info
          )

      - record: group:fr_waiting_sequence:min
        expr: min by (namespace, training_job, world, group) (call:fr_waiting_sequence:min)

      # A dump's bare counter is no position in a group that also sends and receives.
      - record: group:fr_confirmed_sequence:max
        expr: |
          max by (namespace, training_job, world, group) (
            fr_group_confirmed_sequence{basis=""}
            and on (namespace, training_job, world, instance) view:fr_joined:info
            or
            fr_group_confirmed_sequence{basis="counter"}
            and on (namespace, training_job, world, instance) view:fr_joined:info
            unless on (namespace, training_job, world, group) fr_group_transfers_info
          )
          and on (namespace, training_job, world, group) (group:fr_waiting_sequence:min or fr_collective_last_unfinished_sequence)

      # Pods are scraped, and dumps written, at different moments. What was seen of a rank counts only if it was seen
      # after every witness had stopped. These come after the rules that read the witnesses, since a scrape can land
      # between two rules.
      - record: world:fr_last_stop:timestamp
        expr: |
          max by (namespace, training_job, world) (
            fr_world_last_stop_timestamp_seconds and on (namespace, training_job, world, instance) view:fr_joined:info
          )

      - record: view:fr_up_to_date:info
        expr: |
          view:fr_joined:info and on (namespace, training_job, world, instance) (
            timestamp(fr_world_info) - 1 > on (namespace, training_job, world) group_left () world:fr_last_stop:timestamp
          )

      - record: rank:fr_outdated:info
        expr: |
          group by (namespace, training_job, world, rank) (
            fr_rank_dump_timestamp_seconds - 1
            <= on (namespace, training_job, world) group_left () world:fr_last_stop:timestamp
            and on (namespace, training_job, world, instance) view:fr_joined:info
          )

      # It waits in nothing, while a peer waits in a collective that it has not called or in a transfer with it.
      - record: rank:fr_awaited:info
        expr: |
          group by (namespace, training_job, world, rank) (
            fr_collective_resting_sequence < on (namespace, training_job, world, group) group_left ()
              max by (namespace, training_job, world, group) (call:fr_waiting_sequence:min)
            unless (
              fr_collective_resting_sequence{basis="counter"}
              and on (namespace, training_job, world, group) fr_group_transfers_info
            )
            and on (namespace, training_job, world, instance) view:fr_up_to_date:info
            or
            fr_rank_state{state=~"idle|silent|exited"}
            and on (namespace, training_job, world, instance) view:fr_up_to_date:info
            and on (namespace, training_job, world, rank) label_replace(
              group by (namespace, training_job, world, peer) (
                fr_p2p_waiting_operations
                and on (namespace, training_job, world, instance) view:fr_up_to_date:info
                unless on (namespace, training_job, world, rank) rank:fr_outdated:info
              ),
              "rank", "$1", "peer", "(.*)"
            )
          )
          unless rank:fr_outdated:info

      # It has finished the collective that others of its group still wait in.
      - record: rank:fr_went_ahead:info
        expr: |
          group by (namespace, training_job, world, rank, group, signature) (
            fr_collective_finished_sequence
            == on (namespace, training_job, world, group) group_left () group:fr_waiting_sequence:min
            and on (namespace, training_job, world, instance) view:fr_joined:info
          )

      # Members called different things at the oldest collective that someone waits in.
      - record: group:fr_disputed:count
        expr: |
          count by (namespace, training_job, world, group) (group by (namespace, training_job, world, group, signature) (
            call:fr_waiting_sequence:min{signature!=""}
            == on (namespace, training_job, world, group) group_left () group:fr_waiting_sequence:min
            or rank:fr_went_ahead:info
          )) > 1

      # The few waits that need a closer look: in what a peer has finished, what is disputed, what only some have
      # started, or what a silent or ended rank was in.
      - record: rank:fr_odd_wait:sequence
        expr: |
          min by (namespace, training_job, world, instance, rank, group, signature, queue, synchronising) (
            fr_collective_waiting_sequence <= on (namespace, training_job, world, group) group_left () (
              group:fr_confirmed_sequence:max >= group:fr_waiting_sequence:min
              or group:fr_waiting_sequence:min and on (namespace, training_job, world, group) (
                group:fr_disputed:count
                or fr_collective_last_unfinished_sequence
                or call:fr_waiting_sequence:min{queue="next"}
                and on (namespace, training_job, world, group) call:fr_waiting_sequence:min{queue="started"}
              )
            )
            and on (namespace, training_job, world, instance) view:fr_joined:info
          )

      - record: group:fr_size:count
        expr: |
          max by (namespace, training_job, world, group) (
            fr_group_size and on (namespace, training_job, world, group) (rank:fr_odd_wait:sequence or fr_collective_last_unfinished_sequence)
          )

      - record: rank:fr_vote:info
        expr: |
          group by (namespace, training_job, world, rank, group, signature) (
            rank:fr_odd_wait:sequence{signature!=""}
            == on (namespace, training_job, world, group) group_left () group:fr_waiting_sequence:min
            or rank:fr_went_ahead:info
          )
          and on (namespace, training_job, world, group) group:fr_disputed:count

      # Gloo's dumps understate a group's size, so it takes a majority of the votes too.
      - record: call:fr_majority:count
        expr: |
          2 * count by (namespace, training_job, world, group, signature) (rank:fr_vote:info)
          > on (namespace, training_job, world, group) group_left () group:fr_size:count
          > on (namespace, training_job, world, group) group_left () count by (namespace, training_job, world, group) (rank:fr_vote:info)

      # It shows as unfinished a synchronising collective that a peer has finished.
      - record: rank:fr_left_behind:info
        expr: |
          group by (namespace, training_job, world, rank, group) (
            (rank:fr_odd_wait:sequence{synchronising="true"} or fr_collective_waiting_synchronising_sequence)
            <= on (namespace, training_job, world, group) group_left () group:fr_confirmed_sequence:max
            and on (namespace, training_job, world, instance) view:fr_up_to_date:info
            # If a member has not even called it, the peer's was aborted.
            unless on (namespace, training_job, world, group) (
              fr_collective_resting_sequence
              < on (namespace, training_job, world, group) group_left () group:fr_waiting_sequence:min
            )
          )

      # With timing on: it has the collective first in its queue and has not begun it, while all the others have.
      - record: rank:fr_not_started:info
        expr: |
          group by (namespace, training_job, world, rank, group) (
            rank:fr_odd_wait:sequence{queue="next", group!~"gloo:.*"}
            and on (namespace, training_job, world, instance) view:fr_up_to_date:info
            and on (namespace, training_job, world, group) rank:fr_odd_wait:sequence{queue="started"}
            and on (namespace, training_job, world, group) (
              count by (namespace, training_job, world, group) (
                rank:fr_odd_wait:sequence{queue!="unknown"}
                == on (namespace, training_job, world, group) group_left () group:fr_waiting_sequence:min
              )
              == group:fr_size:count
            )
          )

      # The ranks that are silent or have ended inside a collective that every member has called and someone waits in.
      - record: rank:fr_left_inside:info
        expr: |
          group by (namespace, training_job, world, rank, group) (
            fr_collective_last_unfinished_sequence
            == on (namespace, training_job, world, group) group_left () group:fr_waiting_sequence:min
            and on (namespace, training_job, world, instance) view:fr_up_to_date:info
            and on (namespace, training_job, world, group) (
              count by (namespace, training_job, world, group) (group by (namespace, training_job, world, rank, group) (
                (rank:fr_odd_wait:sequence or fr_collective_last_unfinished_sequence)
                == on (namespace, training_job, world, group) group_left () group:fr_waiting_sequence:min
              ))
              == group:fr_size:count
            )
          )

      - record: rank:fr_end:timestamp
        expr: |
          min by (namespace, training_job, world, rank, how) (
            fr_rank_end_timestamp_seconds{how!="clean"}
            and on (namespace, training_job, world, instance) view:fr_current:info
          )

      # The ranks that may have gone first. Two seconds cover the hosts' clocks and the exporter's polling.
      - record: rank:fr_first_to_end:timestamp
        expr: |
          rank:fr_end:timestamp
          <= on (namespace, training_job, world) group_left () (
            2 + min by (namespace, training_job, world) (rank:fr_end:timestamp)
          )
          and on (namespace, training_job, world, rank) rank:fr_state:info{state="dead"}
          # Several told to stop: the launcher's doing.
          unless on (namespace, training_job, world, how) (
            count by (namespace, training_job, world, how) (rank:fr_end:timestamp{how="terminated"}) > 1
          )

      # ---- Evidence ----

      - record: rank:fr_evidence:info
        labels: {cause: dead}
        expr: |
          group by (namespace, training_job, world, rank) (
            (
              # Every pod has been scraped since, and none is out of sight: an earlier death may be there.
              rank:fr_first_to_end:timestamp
              < on (namespace, training_job, world) group_left () min by (namespace, training_job, world) (
                timestamp(fr_world_info) - 3 and on (namespace, training_job, world, instance) view:fr_joined:info
              )
              and on (namespace, training_job, world) world:fr_unseen_ranks:count == 0
              and on (namespace, training_job, world)
                count by (namespace, training_job, world) (rank:fr_first_to_end:timestamp) == 1
              # It fell while it waited.
              unless on (namespace, training_job, world, rank) (
                fr_collective_last_unfinished_sequence and on (training_job, world, instance, rank) fr_rank_idle_seconds >= 2
              )
              or
              fr_rank_culprit{cause="dead"}
              and on (namespace, training_job, world, instance) (view:fr_current:info unless view:fr_joined:info)
            )
            # It left someone waiting or falling. Ranks that all skip their exit handlers have merely finished.
            and on (namespace, training_job, world) (
              world:fr_ranks:count{state=~"waiting|blocked"}
              or (rank:fr_end:timestamp{how!="vanished"} or fr_collective_last_unfinished_sequence)
              and on (namespace, training_job, world, rank) rank:fr_state:info{state="failed"}
            )
          )

      - record: rank:fr_evidence:info
        labels: {cause: mismatch}
        expr: |
          group by (namespace, training_job, world, rank) (
            rank:fr_vote:info
            and on (namespace, training_job, world, group) call:fr_majority:count
            unless on (namespace, training_job, world, group, signature) call:fr_majority:count
            or
            fr_rank_culprit{cause="mismatch"} and on (namespace, training_job, world, instance) view:fr_current:info
          )

      - record: rank:fr_evidence:info
        labels: {cause: frozen}
        expr: |
          group by (namespace, training_job, world, rank) (
            (
              (
                # Where most of a group is left behind, the one that finished may have called something else.
                rank:fr_left_behind:info and on (namespace, training_job, world, group) (
                  2 * count by (namespace, training_job, world, group) (rank:fr_left_behind:info) <= group:fr_size:count
                )
                unless on (namespace, training_job, world, group) (
                  group:fr_disputed:count or fr_collective_mismatch_sequence{blocking="true"}
                )
                or
                fr_rank_culprit{cause="frozen"}
                and on (namespace, training_job, world, instance) view:fr_up_to_date:info
                unless on (namespace, training_job, world, rank) rank:fr_vote:info
              )
              # A collective that loses a member can finish on only some of the others.
              unless on (namespace, training_job, world) (
                world:fr_ranks:count{state=~"silent|dead"}
                or world:fr_unseen_ranks:count > 0
                and on (namespace, training_job, world) view:fr_joined:info{source!="dumps"}
              )
              or rank:fr_not_started:info unless on (namespace, training_job, world, group) group:fr_disputed:count
            )
            unless on (namespace, training_job, world, rank) rank:fr_outdated:info
            or
            fr_rank_culprit{cause="frozen"}
            and on (namespace, training_job, world, instance) (view:fr_current:info unless view:fr_joined:info)
          )

      - record: rank:fr_evidence:info
        labels: {cause: absent}
        expr: |
          group by (namespace, training_job, world, rank) (
            rank:fr_awaited:info
            and on (namespace, training_job, world, rank) rank:fr_state:info{state=~"idle|exited"}
            unless on (namespace, training_job, world, rank) fr_collective_last_unfinished_sequence
            or
            fr_rank_culprit{cause="absent"}
            and on (namespace, training_job, world, instance) view:fr_current:info
            unless on (namespace, training_job, world, rank) rank:fr_outdated:info
          )

      - record: rank:fr_evidence:info
        labels: {cause: unresponsive}
        expr: |
          group by (namespace, training_job, world, rank) (
            (
              (rank:fr_awaited:info or rank:fr_left_inside:info)
              and on (namespace, training_job, world, rank) rank:fr_state:info{state="silent"}
              or
              fr_rank_culprit{cause="unresponsive"} and on (namespace, training_job, world, instance) view:fr_joined:info
            )
            # A call that blocks while it holds the GIL silences the probe too, so it may still wait for another.
            unless on (namespace, training_job, world, rank) (
              fr_collective_last_unfinished_sequence
              unless on (namespace, training_job, world, rank, group) (
                rank:fr_left_inside:info
                or fr_collective_last_unfinished_sequence > 0
                <= on (namespace, training_job, world, group) group_left () group:fr_confirmed_sequence:max
              )
              unless on (namespace, training_job, world, rank) fr_rank_process_state{state="stopped"}
            )
            or
            fr_rank_culprit{cause="unresponsive"}
            and on (namespace, training_job, world, instance) (view:fr_current:info unless view:fr_joined:info)
          )

      # A cycle needs its ranks in one exporter's sight. A cause in another pod may explain it.
      - record: rank:fr_evidence:info
        labels: {cause: deadlock}
        expr: |
          group by (namespace, training_job, world, rank) (
            fr_rank_culprit{cause="deadlock"}
            and on (namespace, training_job, world, instance) view:fr_current:info
            unless on (namespace, training_job, world, instance) (
              view:fr_joined:info
              and on (namespace, training_job, world) (
                rank:fr_evidence:info{cause!="deadlock"} or rank:fr_left_behind:info or rank:fr_outdated:info
              )
            )
          )

      # ---- The verdict ----

      # One cause for each rank, and where the rank runs. An exporter that has neither a probe's host nor a node
      # of its own reads a shared volume, and its pod is not the rank's.
      - record: rank:fr_culprit:info
        expr: |
          (
            rank:fr_evidence:info{cause="dead"}
            or ignoring (cause) rank:fr_evidence:info{cause="mismatch"}
            or ignoring (cause) rank:fr_evidence:info{cause="frozen"}
            or ignoring (cause) rank:fr_evidence:info{cause="unresponsive"}
            or ignoring (cause) rank:fr_evidence:info
          )
          * on (namespace, training_job, world, rank) group_left (instance, pod, node, host)
          topk by (namespace, training_job, world, rank) (1,
            (
              fr_rank_info{host!=""}
              or fr_rank_info{host="", node!=""}
              or label_replace(fr_rank_info{host="", node=""}, "pod", "", "", "")
            )
            and on (namespace, training_job, world, rank) rank:fr_evidence:info
            and on (namespace, training_job, world, instance) view:fr_current:info
          )

      # How much of its timeout the longest wait has used. NCCL's default stands in for one that is not known.
      - record: world:fr_timeout_used:ratio
        expr: |
          max by (namespace, training_job, world) (
            (fr_world_timeout_used_ratio or clamp_max(fr_world_longest_wait_seconds / 600, 1))
            and on (namespace, training_job, world, instance) view:fr_current:info
          )

      - record: rank:fr_page_due:info
        expr: |
          rank:fr_culprit:info{cause=~"dead|frozen|deadlock"}
          or
          rank:fr_culprit:info{cause="mismatch"}
          and on (namespace, training_job, world) (
            group:fr_disputed:count or fr_collective_mismatch_sequence{blocking="true"}
          )
          # The rest may be rank 0 saving a checkpoint, until the wait is long or has already failed.
          or
          rank:fr_culprit:info
          and on (namespace, training_job, world) (
            world:fr_timeout_used:ratio >= 0.5 # threshold: pageAtTimeoutFraction
            or
            rank:fr_end:timestamp{how="lost_peer"}
            unless on (namespace, training_job, world) (
              min by (namespace, training_job, world) (rank:fr_end:timestamp{how="terminated"})
              <= min by (namespace, training_job, world) (rank:fr_end:timestamp{how="lost_peer"})
            )
          )

      # The page, with the time of its last evidence. It reads its own last value, so it keeps its first cause
      # and outlives the pod, but ends as soon as the rank runs again.
      - record: rank:fr_paged:timestamp
        expr: |
          (0 * rank:fr_paged:timestamp + time()) and on (namespace, training_job, world, rank) rank:fr_page_due:info
          or on (namespace, training_job, world, rank) (
            rank:fr_paged:timestamp > time() - 300 # threshold: pageHoldSeconds
            unless on (namespace, training_job, world, rank) (
              fr_rank_state{state=~"running|exited"} and on (namespace, training_job, world, instance) view:fr_current:info
            )
          )
          or on (namespace, training_job, world, rank) (time() * rank:fr_page_due:info)

      - record: world:fr_stalled:info
        expr: |
          group by (namespace, training_job, world) (
            fr_world_state{state=~"stalled|desync"} and on (namespace, training_job, world, instance) view:fr_current:info
            or world:fr_ranks:count{state="waiting"} and on (namespace, training_job, world) view:fr_joined:info
          )
          and on (namespace, training_job, world) world:fr_ranks:count{state!~"exited|failed|dead"}
          unless on (namespace, training_job, world) (
            rank:fr_culprit:info
            or rank:fr_paged:timestamp
            or world:fr_ranks:count{state=~"paused|running"}
            and on (namespace, training_job, world) view:fr_joined:info
          )

      # 4 desync, 3 stalled, 2 no data, 1 healthy, 0 ended.
      - record: world:fr_state:code
        expr: |
          4 * group by (namespace, training_job, world) (rank:fr_culprit:info or rank:fr_paged:timestamp)
          or 3 * world:fr_stalled:info
          or 0 * group by (namespace, training_job, world) (
            world:fr_ranks:count
            unless on (namespace, training_job, world) world:fr_ranks:count{state!~"exited|failed|dead"}
          )
          or 2 * group by (namespace, training_job, world) (
            fr_world_state{state="no_data"} and on (namespace, training_job, world, instance) view:fr_current:info
          )
          or group by (namespace, training_job, world) (view:fr_current:info)

      # How long peers have waited for the rank. Across pods, that is taken to be the world's longest wait.
      - record: rank:fr_lag:seconds
        expr: |
          max by (namespace, training_job, world, rank) (
            fr_collective_lag_seconds > 0 and on (namespace, training_job, world, instance) view:fr_current:info
            or
            rank:fr_awaited:info * on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (
              fr_world_longest_wait_seconds
              and on (namespace, training_job, world, instance) view:fr_joined:info{source!="dumps"}
            )
          )

      # With the node, so that an alert can name it once the pod has gone.
      - record: view:fr_living_ranks:count
        expr: |
          (
            sum by (namespace, training_job, world, instance, pod) (view:fr_ranks:count{state!~"exited|failed|dead"})
            or 0 * sum by (namespace, training_job, world, instance, pod) (view:fr_ranks:count)
          )
          * on (namespace, training_job, world, instance) group_left (node)
            topk by (namespace, training_job, world, instance) (1, 0 * host:fr_joined:timestamp + 1)
          and on (namespace, training_job, world, instance) view:fr_current:info{source!="dumps"}

      - alert: CollectiveDesync
        expr: rank:fr_paged:timestamp
        labels: {severity: critical}
        annotations:
          summary: >-
            Rank {{ $labels.rank }} of {{ $labels.training_job }} has stopped the job: {{ $labels.cause }}
            {{- with $labels.pod }}, in pod {{ . }}{{ end }}{{ with or $labels.node $labels.host }}, on {{ . }}{{ end }}.
          runbook: docs/alerts.md#collectivedesync
          exporter_url: http://{{ $labels.instance }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}

      - alert: RankHoldsUpJob
        expr: |
          rank:fr_culprit:info{cause=~"absent|unresponsive"}
          and on (namespace, training_job, world) world:fr_ranks:count{state="waiting"}
          unless on (namespace, training_job, world, rank) rank:fr_paged:timestamp
        labels: {severity: warning}
        annotations:
          summary: >-
            Peers wait for rank {{ $labels.rank }} of {{ $labels.training_job }}, which is {{ $labels.cause }}
            {{- with $labels.pod }}, in pod {{ . }}{{ end }}{{ with or $labels.node $labels.host }}, on {{ . }}{{ end }}.
          runbook: docs/alerts.md#rankholdsupjob
          exporter_url: http://{{ $labels.instance }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}

      - alert: CollectiveMismatchFinished
        expr: |
          rank:fr_culprit:info{cause="mismatch"} unless on (namespace, training_job, world, rank) rank:fr_paged:timestamp
        labels: {severity: warning}
        annotations:
          summary: >-
            Rank {{ $labels.rank }} of {{ $labels.training_job }} called something other than its peers did, and all
            finished it.
          runbook: docs/alerts.md#collectivemismatchfinished
          exporter_url: http://{{ $labels.instance }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}

      - alert: CollectiveStalled
        expr: world:fr_stalled:info
        for: 30s # threshold: stalledFor
        labels: {severity: warning}
        annotations:
          summary: Ranks of {{ $labels.training_job }} wait, and no rank can be named as the cause.
          runbook: docs/alerts.md#collectivestalled

      - alert: CollectiveTimeoutNear
        expr: |
          world:fr_timeout_used:ratio >= 0.8 # threshold: timeoutNearFraction
          and on (namespace, training_job, world) view:fr_current:info{source!="dumps"}
        labels: {severity: warning}
        annotations:
          summary: A wait in {{ $labels.training_job }} has used {{ $value | humanizePercentage }} of its timeout.
          runbook: docs/alerts.md#collectivetimeoutnear

      - alert: RankVanished
        expr: |
          (
            last_over_time(view:fr_living_ranks:count[10m]) > 0
            unless on (namespace, training_job, world, instance) fr_world_info
            and on (namespace, training_job, world) world:fr_unseen_ranks:count > 0
            and on (namespace, training_job, world) (
              world:fr_ranks:count{state="waiting"} or rank:fr_end:timestamp{how="lost_peer"}
            )
          )
          or
          sum by (namespace, training_job, world, instance, pod) (view:fr_ranks:count{state="dead"})
          and on (namespace, training_job, world) world:fr_ranks:count{state="waiting"}
          unless on (namespace, training_job, world) rank:fr_paged:timestamp
        for: 10s
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} of {{ $labels.training_job }}'s ranks, in {{ or $labels.pod $labels.instance }}, went without
            a clean exit and left their peers waiting.
          runbook: docs/alerts.md#rankvanished

  - name: fr-exporter.trends
    interval: 30s
    rules:
      # The share of time that the others lose to this rank. An exporter measures it among the ranks in its sight;
      # across pods, it is how much less the rank waits than the median one. Time in weight syncs is not its doing.
      # Nearly every rank is last now and then, so under 1% is not recorded.
      - record: rank:fr_straggling:ratio_rate5m
        expr: |
          (
            max by (namespace, training_job, world, rank) (
              label_replace(rate(fr_straggler_delay_seconds_total[5m]), "measure", "delay", "", "")
              or
              quantile by (namespace, training_job, world) (0.5, rate(fr_rank_waiting_seconds_total[5m]))
              - on (namespace, training_job, world) group_right () rate(fr_rank_waiting_seconds_total[5m])
            )
            - on (namespace, training_job) group_left () (
              max by (namespace, training_job) (rate(fr_weight_sync_duration_seconds_sum[5m]))
              or 0 * group by (namespace, training_job) (fr_world_info)
            )
          ) > 0.01

      # Many slow ranks are a heavier pipeline stage, not stragglers. A hang has alerts of its own.
      - alert: PersistentStraggler
        expr: |
          (
            rank:fr_straggling:ratio_rate5m > 0.15 # threshold: stragglerRatio
            and on (namespace, training_job, world) count by (namespace, training_job, world) (
              rank:fr_straggling:ratio_rate5m > 0.15 # threshold: stragglerRatio
            ) <= 16
            unless on (namespace, training_job, world) world:fr_ranks:count{state="waiting"}
          )
          * on (namespace, training_job, world, rank) group_left (instance, pod, node, host)
          topk by (namespace, training_job, world, rank) (1,
            fr_rank_info
            and on (namespace, training_job, world, rank) rank:fr_straggling:ratio_rate5m
            and on (namespace, training_job, world, instance) view:fr_current:info
          )
        for: 15m # threshold: stragglerFor
        labels: {severity: warning}
        annotations:
          summary: Rank {{ $labels.rank }} costs {{ $labels.training_job }} {{ $value | humanizePercentage }} of its time.
          runbook: docs/alerts.md#persistentstraggler
          exporter_url: http://{{ $labels.instance }}/

      # A rank's sources measure the same requests, so only its best one is kept.
      - record: rank:fr_event_cache_requests:rate5m
        expr: |
          max by (namespace, training_job, world, rank, source) (
            rate(fr_event_cache_requests_total{source="counted"}[5m])
            or ignoring (source) rate(fr_event_cache_requests_total{source="reported"}[5m])
            or ignoring (source) rate(fr_event_cache_requests_total{source="estimated"}[5m])
          )

      # Only for ranks that miss.
      - record: rank:fr_event_cache_misses:rate5m
        expr: |
          rank:fr_event_cache_requests:rate5m
          - max by (namespace, training_job, world, rank, source) (rate(fr_event_cache_hits_total[5m])) > 0

      # Warm-up leaves the five-minute window well before this fires.
      - alert: EventCacheMissing
        expr: |
          count by (namespace, training_job, world) (
            60 * rank:fr_event_cache_misses:rate5m > 1 # threshold: eventCacheMissesPerMinute
          )
        for: 15m # threshold: eventCacheFor
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of {{ $labels.training_job }}'s ranks keep allocating CUDA events after warm-up."
          runbook: docs/alerts.md#eventcachemissing

      # The mean of the syncs before the latest, once there are five.
      - record: instance:fr_weight_sync_usual:seconds
        expr: |
          (fr_weight_sync_duration_seconds_sum - fr_weight_sync_last_duration_seconds)
          / (fr_weight_sync_duration_seconds_count - 1 >= 5)

      - record: actor:fr_weight_sync_slowdown:ratio
        expr: |
          fr_weight_sync_actor_last_seconds / (
            (fr_weight_sync_actor_seconds_total - fr_weight_sync_actor_last_seconds > 0)
            / (fr_weight_sync_actor_syncs_total - 1 >= 5)
          )
          and changes(fr_weight_sync_actor_syncs_total[30m]) > 0

      - alert: WeightSyncSlow
        expr: |
          max by (namespace, training_job, instance) (
            fr_weight_sync_last_duration_seconds / instance:fr_weight_sync_usual:seconds
            > 2 # threshold: weightSyncSlowdown
            and fr_weight_sync_last_duration_seconds > 1 # threshold: weightSyncMinSeconds
            and time() - fr_weight_sync_last_success_timestamp_seconds < 1800
          )
        for: 5m # threshold: weightSyncFor
        labels: {severity: warning}
        annotations:
          summary: Weight syncs of {{ $labels.training_job }} take {{ printf "%.1f" $value }} times as long as they did.
          runbook: docs/alerts.md#weightsyncslow
          exporter_url: http://{{ $labels.instance }}/

      # Actors differ by right, so each is held to its own history. Where all have slowed alike, none is named.
      - alert: WeightSyncUneven
        expr: |
          max by (namespace, training_job, instance, actor) (
            actor:fr_weight_sync_slowdown:ratio
            > on (namespace, training_job) group_left () (
              clamp_min(min by (namespace, training_job) (actor:fr_weight_sync_slowdown:ratio), 1)
              * 2 # threshold: weightSyncSlowdown
            )
            and fr_weight_sync_actor_last_seconds > 1 # threshold: weightSyncMinSeconds
          )
        for: 5m # threshold: weightSyncFor
        labels: {severity: warning}
        annotations:
          summary: >-
            Actor {{ $labels.actor }} of {{ $labels.training_job }} takes {{ printf "%.1f" $value }} times as long to
            sync as it did.
          runbook: docs/alerts.md#weightsyncuneven
          exporter_url: http://{{ $labels.instance }}/

      - alert: WeightSyncStuck
        expr: |
          max by (namespace, training_job, instance, actor) (
            fr_weight_sync_awaited_actor_seconds
            or ignoring (actor) (time() - fr_weight_sync_in_progress_since_timestamp_seconds)
          ) > 300 # threshold: weightSyncStuckSeconds
        labels: {severity: warning}
        annotations:
          summary: >-
            A weight sync of {{ $labels.training_job }} has waited {{ $value | humanizeDuration }}
            {{- with $labels.actor }} for actor {{ . }}{{ end }}.
          runbook: docs/alerts.md#weightsyncstuck
          exporter_url: http://{{ $labels.instance }}/

      # A failure often ends the pod, so these two look back.
      - alert: WeightSyncFailed
        expr: |
          time() - max by (namespace, training_job, instance) (
            last_over_time(fr_weight_sync_last_failure_timestamp_seconds[15m])
          ) < 900
        labels: {severity: warning}
        annotations:
          summary: A weight sync of {{ $labels.training_job }} failed.
          runbook: docs/alerts.md#weightsyncfailed
          exporter_url: http://{{ $labels.instance }}/

      - alert: PlannerFailed
        expr: |
          time() - max by (namespace, training_job, planner, technique, reason) (
            last_over_time(fr_planner_last_failure_timestamp_seconds[15m])
          ) < 900
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.planner }} found no plan for {{ $labels.training_job }}: {{ $labels.reason }}."
          runbook: docs/alerts.md#plannerfailed

      - alert: ExporterDown
        expr: max by (namespace, pod, instance) (up{app="fr-exporter"}) == 0
        for: 2m # threshold: exporterDownFor
        labels: {severity: warning}
        annotations:
          summary: The exporter in {{ or $labels.pod $labels.instance }} does not answer, so its ranks are out of sight.
          runbook: docs/alerts.md#exporterdown

      # A pod with no rank, such as Ray's head, is no fault while the job's worlds are whole.
      - record: job:fr_blind_exporters:count
        labels: {reason: no_probe}
        expr: |
          count by (namespace, training_job) (
            fr_exporter_training_job_info
            and on (instance) fr_exporter_readable_inputs{kind="stats"}
            unless on (instance) (fr_exporter_ranks{source!="dumps"} > 0 or fr_weight_sync_in_progress or fr_planner_runs_total)
          )
          unless on (namespace, training_job) (
            max by (namespace, training_job) (world:fr_unseen_ranks:count) == 0
            and on (namespace, training_job) view:fr_current:info{source!="dumps"}
          )

      - record: job:fr_blind_exporters:count
        labels: {reason: recorder_off}
        expr: count by (namespace, training_job) (max by (namespace, training_job, instance) (fr_probe_ranks{recorder!="on"}) > 0)

      - record: job:fr_blind_exporters:count
        labels: {reason: dumps_invisible}
        expr: count by (namespace, training_job) (max by (namespace, training_job, instance) (fr_probe_invisible_dump_ranks) > 0)

      - record: job:fr_blind_exporters:count
        labels: {reason: unreadable}
        expr: |
          count by (namespace, training_job) (
            group by (namespace, instance) (fr_exporter_unreadable_files > 0 or fr_exporter_collector_success == 0)
            * on (namespace, instance) group_left (training_job) (
              group by (namespace, instance, training_job) (fr_exporter_training_job_info)
              or on (namespace, instance) group by (namespace, instance) (fr_exporter_unreadable_files)
            )
          )

      - alert: ExporterBlind
        expr: job:fr_blind_exporters:count
        for: 10m # threshold: exporterBlindFor
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} of {{ with $labels.training_job }}{{ . }}'s{{ else }}the{{ end }} exporters could miss a hang:
            {{ $labels.reason }}.
          runbook: docs/alerts.md#exporterblind
