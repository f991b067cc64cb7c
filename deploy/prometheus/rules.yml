# fr-exporter's rules. docs/alerts.md has the runbooks, and says when these rules name nobody.
#
# The verdict runs every few seconds, so it never reads the positions of ranks that run.
#
# A world is one init_process_group; a view is what one exporter sees of a world. A hub's series have scope="job", and
# its verdict stands. Without one, these rules join the sidecars' views; that join gains no new causes.
#
# A value followed by "# threshold: NAME" may be edited here, and the chart replaces it with
# prometheusRule.thresholds.NAME.
groups:
  # One group, because each rule reads the results of those above it.
  - name: fr-exporter.verdict
    interval: 5s
    rules:
      # ---- Which views count ----

      # Since when some rank of the view has made no progress.
      - record: view:fr_still_since:timestamp
        expr: |
          max by (namespace, training_job, world, instance, source, attempt, page_url) (fr_world_info)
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
          group by (namespace, training_job, world, instance, source, page_url) (
            view:fr_still_since:timestamp
            # Another attempt has begun since it stopped. Worlds of one attempt run side by side by right, and so may
            # two jobs of one name: a world with living ranks is never superseded.
            unless (
              view:fr_still_since:timestamp < on (namespace, training_job) group_left () job:fr_newest_attempt:timestamp
              unless (
                view:fr_still_since:timestamp{source!="dumps"}
                and on (namespace, training_job, attempt) job:fr_newest_attempt:timestamp
              )
              unless on (namespace, training_job, world) (
                fr_world_ranks{state!~"exited|failed|dead"}
                and on (namespace, training_job, world, instance) fr_world_info{source!="dumps"}
              )
            )
            # Run again under the same label: a later view has one of its ranks.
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

      # The views that are listened to: one hub's, unless it is stuck or sees nothing there; or else all the sidecars'.
      # `page_url` is the hub's address: its target label of that name, or else the one that is scraped.
      - record: view:fr_heard:info
        expr: |
          topk by (namespace, training_job, world) (1,
            (
              view:fr_current:info{source="sidecars", page_url!=""}
              or label_replace(view:fr_current:info{source="sidecars", page_url=""}, "page_url", "http://$1", "instance", "(.*)")
            )
            unless on (namespace, training_job, world, instance) fr_world_state{scope="job", state="no_data"}
            unless on (instance) fr_exporter_feed_age_seconds{feed="sidecars"} > 60 # threshold: feedStaleSeconds
          )
          or on (namespace, training_job, world) view:fr_current:info{source!="sidecars"}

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
        expr: |
          sum by (namespace, training_job, world, state) (
            view:fr_ranks:count and on (namespace, training_job, world, instance) view:fr_heard:info
          )

      - record: world:fr_unseen_ranks:count
        expr: |
          clamp_min(
            max by (namespace, training_job, world) (
              fr_world_size and on (namespace, training_job, world, instance) view:fr_heard:info
            )
            - sum by (namespace, training_job, world) (world:fr_ranks:count),
            0
          )

      # An exporter that sees all there is to see knows more than these rules, and its verdict stands.
      # The other views are joined here.
      - record: view:fr_joined:info
        expr: |
          view:fr_heard:info
          unless on (namespace, training_job, world) (
            count by (namespace, training_job, world) (view:fr_heard:info) == 1
            and on (namespace, training_job, world) (
              world:fr_unseen_ranks:count == 0 or view:fr_heard:info{source=~"dumps|sidecars"}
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

      - record: rank:fr_exited_before:info
        expr: |
          group by (namespace, training_job, world, rank, group) (
            fr_collective_resting_sequence
            < on (namespace, training_job, world, group) group_left () group:fr_waiting_sequence:min
            and on (namespace, training_job, world, rank) rank:fr_state:info{state="exited"}
          )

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
                fr_collective_last_unfinished_sequence unless on (training_job, world, instance, rank) fr_rank_idle_seconds < 2
              )
              or
              fr_rank_culprit{cause="dead"}
              and on (namespace, training_job, world, instance) (view:fr_heard:info unless view:fr_joined:info)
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
            fr_rank_culprit{cause="mismatch"} and on (namespace, training_job, world, instance) view:fr_heard:info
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
                # A rank that has not stood still for long enough to say so may be left behind too.
                unless on (namespace, training_job, world) (
                  world:fr_ranks:count{state="running"}
                  and on (namespace, training_job, world) view:fr_joined:info{source!="dumps"}
                )
                or
                # One pod cannot count the group's members in other pods.
                fr_rank_culprit{cause="frozen"}
                and on (namespace, training_job, world, instance) view:fr_up_to_date:info
                unless on (namespace, training_job, world, rank) (rank:fr_vote:info or rank:fr_left_behind:info)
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
            and on (namespace, training_job, world, instance) (view:fr_heard:info unless view:fr_joined:info)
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
            and on (namespace, training_job, world, instance) view:fr_heard:info
            unless on (namespace, training_job, world, rank) rank:fr_outdated:info
          )
          # Where most of a group has left cleanly, the few that remain have made a call too many.
          unless on (namespace, training_job, world, rank) (
            rank:fr_exited_before:info and on (namespace, training_job, world, group) (
              count by (namespace, training_job, world, group) (rank:fr_exited_before:info) > 1
              unless 2 * count by (namespace, training_job, world, group) (rank:fr_exited_before:info)
                <= max by (namespace, training_job, world, group) (fr_group_size)
            )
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
            and on (namespace, training_job, world, instance) (view:fr_heard:info unless view:fr_joined:info)
          )

      # A cycle needs its ranks in one exporter's sight. A cause in another pod may explain it.
      - record: rank:fr_evidence:info
        labels: {cause: deadlock}
        expr: |
          group by (namespace, training_job, world, rank) (
            fr_rank_culprit{cause="deadlock"}
            and on (namespace, training_job, world, instance) view:fr_heard:info
            unless on (namespace, training_job, world, instance) (
              view:fr_joined:info
              and on (namespace, training_job, world) (
                rank:fr_evidence:info{cause!="deadlock"} or rank:fr_left_behind:info or rank:fr_outdated:info
              )
            )
          )

      # Any other cause is an exporter's alone to find, and counts where its verdict stands.
      - record: rank:fr_evidence:info
        expr: |
          group by (namespace, training_job, world, rank, cause) (
            fr_rank_culprit{cause!~"dead|mismatch|frozen|absent|unresponsive|deadlock"}
            and on (namespace, training_job, world, instance) (view:fr_heard:info unless view:fr_joined:info)
          )

      # ---- The verdict ----

      # What the exporters say of each culprit and suspect. Prometheus gives a hub's own pod to a series that has none.
      - record: rank:fr_finding:info
        expr: |
          topk by (namespace, training_job, world, rank) (1,
            group by (namespace, training_job, world, instance, rank, role, host, pod, node, gpu_uuid, where) (
              (
                label_replace(fr_rank_finding_info and on (instance, pod) fr_world_info{scope="job"}, "pod", "", "", "")
                or on (namespace, training_job, world, instance, rank) fr_rank_finding_info
              )
              and on (namespace, training_job, world, instance) view:fr_heard:info
            )
          )

      # Where each rank with evidence runs, by its sidecar's word if there is one, so that an alert keeps its labels
      # when a hub comes or goes. An exporter that has neither a probe's host nor a node of its own reads a shared
      # volume, and its pod is not the rank's.
      - record: rank:fr_place:info
        expr: |
          topk by (namespace, training_job, world, rank) (1,
            group by (namespace, training_job, world, rank, instance, pod, node, host, gpu_uuid) (
              (
                fr_rank_info{host!=""}
                or fr_rank_info{host="", node!=""}
                or label_replace(fr_rank_info{host="", node=""}, "pod", "", "", "")
              )
              and on (namespace, training_job, world, rank) rank:fr_evidence:info
              and on (namespace, training_job, world, instance) view:fr_current:info
              or on (namespace, training_job, world, rank) rank:fr_finding:info{role="culprit"}
              or on (namespace, training_job, world, rank) rank:fr_evidence:info
            )
          )

      # 1 where an exporter that names the rank finds it time to page, 0 where not yet, and what kind of failure it is.
      - record: rank:fr_exporter_pages:bool
        expr: |
          topk by (namespace, training_job, world, rank) (1,
            max by (namespace, training_job, world, instance, rank, kind) (fr_rank_page_due)
            and on (namespace, training_job, world, instance) view:fr_heard:info
          )

      # One cause for each rank, with its place, its source line or exception, its kind, and the page that shows it.
      - record: rank:fr_culprit:info
        expr: |
          (
            rank:fr_evidence:info{cause="dead"}
            or ignoring (cause) rank:fr_evidence:info{cause="mismatch"}
            or ignoring (cause) rank:fr_evidence:info{cause="frozen"}
            or ignoring (cause) rank:fr_evidence:info{cause="unresponsive"}
            or ignoring (cause) rank:fr_evidence:info
          )
          * on (namespace, training_job, world, rank) group_left (instance, pod, node, host, gpu_uuid)
            topk by (namespace, training_job, world, rank) (1, rank:fr_place:info)
          * on (namespace, training_job, world, rank) group_left (where) topk by (namespace, training_job, world, rank) (1,
            rank:fr_finding:info or on (namespace, training_job, world, rank) rank:fr_place:info
          )
          * on (namespace, training_job, world, rank) group_left (kind) topk by (namespace, training_job, world, rank) (1,
            0 * rank:fr_exporter_pages:bool + 1 or on (namespace, training_job, world, rank) rank:fr_place:info
          )
          * on (namespace, training_job, world) group_left (page_url) topk by (namespace, training_job, world) (1, view:fr_heard:info)

      # How much of its timeout the longest wait has used. NCCL's default stands in for one that is not known.
      - record: world:fr_timeout_used:ratio
        expr: |
          max by (namespace, training_job, world) (
            (fr_world_timeout_used_ratio or clamp_max(fr_world_longest_wait_seconds / 600, 1))
            and on (namespace, training_job, world, instance) view:fr_heard:info
          )

      # An exporter whose verdict stands decides when to page. For the other culprits these rules do, though they
      # leave to its exporter a rank that has a longer allowance.
      - record: rank:fr_page_due:info
        expr: |
          rank:fr_culprit:info and on (namespace, training_job, world, rank) rank:fr_exporter_pages:bool == 1
          or (
            rank:fr_culprit:info{cause=~"dead|frozen|deadlock"}
            or
            rank:fr_culprit:info{cause="mismatch"}
            and on (namespace, training_job, world) (
              group:fr_disputed:count or fr_collective_mismatch_sequence{blocking="true"}
            )
            # The rest may be rank 0 saving a checkpoint, until the wait is long or has already failed.
            or
            rank:fr_culprit:info{kind!~"checkpoint|known_pause|late_start"}
            and on (namespace, training_job, world) (
              world:fr_timeout_used:ratio >= 0.5 # threshold: pageAtTimeoutFraction
              or
              fr_world_longest_wait_seconds >= 240 # threshold: pageAfterSeconds
              and on (namespace, training_job, world, instance) view:fr_heard:info
            )
            or
            rank:fr_culprit:info
            and on (namespace, training_job, world) rank:fr_end:timestamp{how="lost_peer"}
            unless on (namespace, training_job, world) (
              min by (namespace, training_job, world) (rank:fr_end:timestamp{how="terminated"})
              <= min by (namespace, training_job, world) (rank:fr_end:timestamp{how="lost_peer"})
            )
          )
          unless on (namespace, training_job, world, rank) (
            rank:fr_exporter_pages:bool unless on (namespace, training_job, world) view:fr_joined:info
          )

      # The page, with the time of its last evidence. It reads its own last value, so it keeps its first cause and
      # place and outlives the pod, but ends as soon as the rank runs again. Prometheus marks no series as ended when it
      # restarts, so an earlier one can still be there: topk, here and elsewhere, keeps one.
      - record: rank:fr_paged:timestamp
        expr: |
          (0 * topk by (namespace, training_job, world, rank) (1, rank:fr_paged:timestamp) + time())
          * on (namespace, training_job, world, rank) group_left (where, kind, page_url)
            topk by (namespace, training_job, world, rank) (1, rank:fr_page_due:info)
          or on (namespace, training_job, world, rank) (
            topk by (namespace, training_job, world, rank) (1, rank:fr_paged:timestamp) > time() - 300 # threshold: pageHoldSeconds
            unless on (namespace, training_job, world, rank) (
              fr_rank_state{state=~"running|exited"} and on (namespace, training_job, world, instance) view:fr_current:info
            )
            unless on (namespace, training_job, world) (
              world:fr_ranks:count{state="running"} and on (namespace, training_job, world) fr_world_state{scope="job", state="healthy"}
            )
          )
          or on (namespace, training_job, world, rank) (time() * topk by (namespace, training_job, world, rank) (1, rank:fr_page_due:info))

      - record: world:fr_stalled:info
        expr: |
          group by (namespace, training_job, world) (
            fr_world_state{state=~"stalled|desync"} and on (namespace, training_job, world, instance) view:fr_heard:info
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
            fr_world_state{state="no_data"} and on (namespace, training_job, world, instance) view:fr_heard:info
            or view:fr_current:info unless on (namespace, training_job, world) view:fr_heard:info
          )
          or group by (namespace, training_job, world) (view:fr_heard:info)

      # How long peers have waited for the rank. Across pods, that is taken to be the world's longest wait.
      - record: rank:fr_lag:seconds
        expr: |
          max by (namespace, training_job, world, rank) (
            fr_collective_lag_seconds > 0 and on (namespace, training_job, world, instance) view:fr_heard:info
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
          and on (namespace, training_job, world, instance) view:fr_current:info{source!~"dumps|sidecars"}

      # ---- Hardware, where dcgm-exporter and node_exporter are scraped ----

      # Culprits, suspects, and every rank of a stall that nothing explains. `machine` is the node's short name.
      - record: rank:fr_examined:info
        expr: |
          label_replace(label_replace(label_replace(
            topk by (namespace, training_job, world, rank) (1,
              group by (namespace, training_job, world, rank, gpu_uuid, node, host) (
                rank:fr_paged:timestamp
                or on (namespace, training_job, world, rank) rank:fr_culprit:info
                or on (namespace, training_job, world, rank) (
                  rank:fr_finding:info and on (namespace, training_job, world) (
                    world:fr_state:code > 2 or fr_world_state{state=~"stalled|desync"}
                  )
                )
                or on (namespace, training_job, world, rank) (
                  fr_rank_info and on (namespace, training_job, world) world:fr_stalled:info
                  and on (namespace, training_job, world, instance) view:fr_current:info
                )
              )
            ),
            "machine", "$1", "host", "(.+)"), "machine", "$1", "node", "(.+)"), "machine", "$1", "machine", "([a-zA-Z][^.]*)[.].*"
          )

      # The GPU's last Xid, which may be older than the job.
      - record: rank:fr_gpu_xid:code
        expr: |
          rank:fr_examined:info * on (gpu_uuid) group_left (err_msg) topk by (gpu_uuid) (1,
            label_replace(DCGM_FI_DEV_XID_ERRORS{UUID!=""} > 0, "gpu_uuid", "$1", "UUID", "(.*)")
          )

      # One series for each link on the machine of an examined rank that is down, or has been in the last ten minutes.
      - record: link:fr_infiniband_fault:info
        expr: |
          group by (machine, device, port, fault) (label_replace(
            (
              label_replace(0 * (node_infiniband_state_id != 4) + 1, "fault", "is down", "", "")
              or ignoring (fault) label_replace(
                node_infiniband_link_downed_total > node_infiniband_link_downed_total offset 10m, "fault", "went down", "", ""
              )
            )
            * on (instance) group_left (nodename) topk by (instance) (1, node_uname_info),
            "machine", "$1$2", "nodename", "([a-zA-Z][^.]*).*|(.*)"
          ))
          and on (machine) rank:fr_examined:info

      # ---- Alerts. A label set to "" is there for the annotations alone: were it kept, each change would alert anew. ----

      - alert: CollectiveDesync
        expr: topk by (namespace, training_job, world, rank) (1, rank:fr_paged:timestamp)
        labels:
          # The chart writes this from prometheusRule.severity.
          severity: '{{ if eq $labels.kind "exception" }}warning{{ else if eq $labels.cause "exception" }}warning{{ else }}critical{{ end }}'
          kind: ""
          where: ""
          gpu_uuid: ""
          page_url: ""
        annotations:
          summary: >-
            Rank {{ $labels.rank }} of {{ $labels.training_job }} has stopped the job: {{ $labels.cause }}
            {{- with $labels.pod }}, in pod {{ . }}{{ end }}{{ with or $labels.node $labels.host }}, on {{ . }}{{ end }}.
            {{- with $labels.where }} Last seen: {{ . }}{{ end }}
          hardware: &hardware >-
            {{- $world := printf "{namespace=%q, training_job=%q, world=%q}" $labels.namespace $labels.training_job $labels.world }}
            {{- range query (printf "topk(8, rank:fr_gpu_xid:code%s)" $world) | sortByLabel "rank" -}}
            The GPU of rank {{ .Labels.rank }} last reported Xid {{ .Value }}{{ with .Labels.err_msg }} ({{ . }}){{ end }}.
            {{ end }}
            {{- range query (printf "topk(8, link:fr_infiniband_fault:info and on (machine) rank:fr_examined:info%s)" $world) | sortByLabel "machine" -}}
            InfiniBand {{ .Labels.device }} port {{ .Labels.port }} on {{ .Labels.machine }} {{ .Labels.fault }}.
            {{ end }}
          runbook: docs/alerts.md#collectivedesync
          runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#collectivedesync'
          exporter_url: &page >-
            {{ or $labels.page_url (print "http://" $labels.instance) }}/?training_job={{ urlquery $labels.training_job -}}
            &world={{ urlquery $labels.world }}{{ if $labels.page_url }}&namespace={{ urlquery $labels.namespace }}{{ end }}
          incident_url: &incident >-
            {{ or $labels.page_url (print "http://" $labels.instance) }}/incident?training_job={{ urlquery $labels.training_job -}}
            &world={{ urlquery $labels.world }}{{ if $labels.page_url }}&namespace={{ urlquery $labels.namespace }}{{ end }}

      - alert: RankHoldsUpJob
        expr: |
          topk by (namespace, training_job, world, rank) (1, rank:fr_culprit:info{cause!~"dead|frozen|deadlock|mismatch"})
          and on (namespace, training_job, world) world:fr_ranks:count{state=~"waiting|blocked"}
          unless on (namespace, training_job, world, rank) rank:fr_paged:timestamp
        labels: {severity: warning, kind: "", where: "", gpu_uuid: "", page_url: ""}
        annotations:
          summary: >-
            Peers wait for rank {{ $labels.rank }} of {{ $labels.training_job }}, which is {{ $labels.cause }}
            {{- with $labels.pod }}, in pod {{ . }}{{ end }}{{ with or $labels.node $labels.host }}, on {{ . }}{{ end }}.
            {{- with $labels.where }} Last seen: {{ . }}{{ end }}
          hardware: *hardware
          runbook: docs/alerts.md#rankholdsupjob
          runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#rankholdsupjob'
          exporter_url: *page
          incident_url: *incident

      - alert: CollectiveMismatchFinished
        expr: |
          topk by (namespace, training_job, world, rank) (1, rank:fr_culprit:info{cause="mismatch"})
          unless on (namespace, training_job, world, rank) rank:fr_paged:timestamp
        labels: {severity: warning, kind: "", where: "", gpu_uuid: "", page_url: ""}
        annotations:
          summary: >-
            Rank {{ $labels.rank }} of {{ $labels.training_job }} called something other than its peers did, and all
            finished it.{{ with $labels.where }} Last seen: {{ . }}{{ end }}
          runbook: docs/alerts.md#collectivemismatchfinished
          runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#collectivemismatchfinished'
          exporter_url: *page

      - alert: CollectiveStalled
        expr: |
          world:fr_stalled:info
          * on (namespace, training_job, world) group_left (instance, page_url) topk by (namespace, training_job, world) (1, view:fr_heard:info)
        for: 30s # threshold: stalledFor
        labels: {severity: warning, instance: "", page_url: ""}
        annotations:
          summary: >-
            Ranks of {{ $labels.training_job }} wait, and no rank can be named as the cause.
            {{- $world := printf "namespace=%q, training_job=%q, world=%q" $labels.namespace $labels.training_job $labels.world }}
            {{- range query (printf "topk(4, rank:fr_finding:info{role='suspect', %s})" $world) | sortByLabel "rank" }}
            Rank {{ .Labels.rank }}{{ with or .Labels.node .Labels.host }}, on {{ . }},{{ end }} is a suspect.
            {{- with .Labels.where }} Last seen: {{ . }}.{{ end }}{{ end }}
          hardware: *hardware
          runbook: docs/alerts.md#collectivestalled
          runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#collectivestalled'
          exporter_url: *page
          incident_url: *incident

      # Nobody waits for anybody, as when every rank hangs on one file server.
      - alert: JobStandsStill
        expr: |
          (
            bottomk by (namespace, training_job, world) (1,
              max by (namespace, training_job, world, instance, where) (fr_world_standstill_seconds)
              and on (namespace, training_job, world, instance) view:fr_heard:info
            )
            > 600 # threshold: standstillSeconds
            unless on (namespace, training_job, world) (
              world:fr_ranks:count{state=~"running|waiting|paused"} or world:fr_state:code > 2
            )
          )
          * on (namespace, training_job, world, instance) group_left (page_url)
            topk by (namespace, training_job, world, instance) (1, view:fr_heard:info)
        labels: {severity: warning, instance: "", where: "", page_url: ""}
        annotations:
          summary: >-
            No rank of {{ $labels.training_job }} has moved for {{ $value | humanizeDuration }}.
            {{- with $labels.where }} Last seen: {{ . }}{{ end }}
          runbook: docs/alerts.md#jobstandsstill
          runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#jobstandsstill'
          exporter_url: *page

      - alert: CollectiveTimeoutNear
        expr: |
          (
            world:fr_timeout_used:ratio >= 0.8 # threshold: timeoutNearFraction
            and on (namespace, training_job, world) view:fr_heard:info{source!="dumps"}
          )
          * on (namespace, training_job, world) group_left (instance, page_url) topk by (namespace, training_job, world) (1, view:fr_heard:info)
        labels: {severity: warning, instance: "", page_url: ""}
        annotations:
          summary: A wait in {{ $labels.training_job }} has used {{ $value | humanizePercentage }} of its timeout.
          runbook: docs/alerts.md#collectivetimeoutnear
          runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#collectivetimeoutnear'
          exporter_url: *page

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
          and on (namespace, training_job, world, instance) view:fr_current:info{source!="sidecars"}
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
      # The share of time that the others lose to this rank. A hub measures it over the whole job. Otherwise it is what
      # the rank's exporter measures among the ranks in its sight, or how much less the rank waits than the median one.
      # Time in weight syncs is not its doing. Nearly every rank is last now and then, so under 1% is not recorded.
      - record: rank:fr_straggling:ratio_rate5m
        expr: |
          (
            max by (namespace, training_job, world, rank) (
              rate(fr_straggler_delay_seconds_total{scope="job"}[5m]) and on (namespace, training_job, world, instance) view:fr_heard:info
              or on (namespace, training_job, world) (
                label_replace(rate(fr_straggler_delay_seconds_total{scope=""}[5m]), "measure", "delay", "", "")
                or
                quantile by (namespace, training_job, world) (0.5, rate(fr_rank_waiting_seconds_total[5m]))
                - on (namespace, training_job, world) group_right () rate(fr_rank_waiting_seconds_total[5m])
              )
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
            or on (namespace, training_job, world, rank) group by (namespace, training_job, world, rank) (rank:fr_straggling:ratio_rate5m)
          )
          * on (namespace, training_job, world) group_left (page_url) topk by (namespace, training_job, world) (1, view:fr_heard:info)
        for: 15m # threshold: stragglerFor
        labels: {severity: warning, page_url: ""}
        annotations:
          summary: Rank {{ $labels.rank }} costs {{ $labels.training_job }} {{ $value | humanizePercentage }} of its time.
          runbook: docs/alerts.md#persistentstraggler
          exporter_url: *page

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
        expr: max by (namespace, pod, instance) (up{app="fr-exporter", hub=""}) == 0
        for: 2m # threshold: exporterDownFor
        labels: {severity: warning}
        annotations:
          summary: The exporter in {{ or $labels.pod $labels.instance }} does not answer, so its ranks are out of sight.
          runbook: docs/alerts.md#exporterdown

      # A hub is a target with a `hub` label. The chart replaces this expression with one that lists its hubs.
      - alert: HubDown
        expr: |
          group by (hub) (last_over_time(up{app="fr-exporter", hub!=""}[1h]))
          unless on (hub) up{app="fr-exporter", hub!=""} == 1
        for: 2m # threshold: exporterDownFor
        labels: {severity: warning}
        annotations:
          summary: The hub {{ $labels.hub }} does not answer, so the rules judge its jobs from the sidecars' series.
          runbook: docs/alerts.md#hubdown

      - alert: HubBlind
        expr: |
          label_replace(count by (hub, instance) (fr_exporter_discovery_success == 0), "reason", "discovery", "", "")
          or label_replace(max by (hub, instance) (fr_exporter_sidecars{state="failing"} > 0), "reason", "sidecars", "", "")
        for: 10m # threshold: exporterBlindFor
        labels: {severity: warning}
        annotations:
          summary: >-
            The hub {{ or $labels.hub $labels.instance }} gets no answer from {{ $value }} of its
            {{ if eq $labels.reason "discovery" }}sources of sidecars{{ else }}sidecars{{ end }}.
          runbook: docs/alerts.md#hubblind

      - alert: ExporterStuck
        expr: |
          label_replace(
            max by (namespace, pod, instance) (fr_exporter_feed_age_seconds) > 60 # threshold: feedStaleSeconds
            , "reason", "stale_feed", "", ""
          )
          or label_replace(max by (namespace, pod, instance) (fr_exporter_unjudged_worlds) > 0, "reason", "unjudged", "", "")
        for: 1m # threshold: exporterStuckFor
        labels: {severity: warning}
        annotations:
          summary: >-
            The exporter in {{ or $labels.pod $labels.instance }} answers, but
            {{ if eq $labels.reason "unjudged" }}fails to judge {{ $value }} of its worlds
            {{- else }}has read nothing new for {{ $value | humanizeDuration }}{{ end }}.
          runbook: docs/alerts.md#exporterstuck

      - alert: IncidentHandlingFailed
        expr: |
          label_replace(max by (namespace, pod, instance) (1 - fr_exporter_incident_store_up) > 0, "reason", "store", "", "")
          or max by (namespace, pod, instance, reason) (label_replace(
            increase(fr_exporter_actions_total{result="failed"}[15m]) > 0, "reason", "$1", "action", "(.*)"
          ))
        labels: {severity: warning}
        annotations:
          summary: >-
            The exporter in {{ or $labels.pod $labels.instance }}
            {{ if eq $labels.reason "store" }}cannot store its incidents{{ else }}failed in its action {{ $labels.reason }}{{ end }}.
          runbook: docs/alerts.md#incidenthandlingfailed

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
