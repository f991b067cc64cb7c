# fr-exporter's rules. docs/alerts.md has the runbooks. This file is generated from the Python in rules/.
#
# In your copy, you may edit the value on a line that ends in "# threshold: NAME". One name can mark several lines.
groups:
- name: fr-exporter.verdict
  interval: 5s
  rules:
  - record: rank:fr_examined:info
    expr: |-
      label_replace(label_replace(label_replace(
            topk by (namespace, training_job, world, rank) (1,
              group by (namespace, training_job, world, rank, role, pod, node, host, gpu_uuid, where) (
                fr_rank_finding_info
                unless on (namespace, training_job, world, instance) fr_world_outdated
                unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
              )
            ),
            "machine", "$1", "host", "(.+)"), "machine", "$1", "node", "(.+)"), "machine", "$1", "machine", "([a-zA-Z][^.]*)[.].*"
      )
  - record: rank:fr_gpu_xid:code
    expr: |-
      label_replace(label_replace(label_replace(
            topk by (namespace, training_job, world, rank) (1,
              group by (namespace, training_job, world, rank, role, pod, node, host, gpu_uuid, where) (
                fr_rank_finding_info
                unless on (namespace, training_job, world, instance) fr_world_outdated
                unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
              )
            ),
            "machine", "$1", "host", "(.+)"), "machine", "$1", "node", "(.+)"), "machine", "$1", "machine", "([a-zA-Z][^.]*)[.].*"
      )
      * on (gpu_uuid) group_left (err_msg) topk by (gpu_uuid) (1,
        label_replace(DCGM_FI_DEV_XID_ERRORS{UUID!=""} > 0, "gpu_uuid", "$1", "UUID", "(.*)")
      )
  - record: link:fr_infiniband_fault:info
    expr: |-
      group by (machine, device, port, fault) (label_replace(
          (
            label_replace(0 * (node_infiniband_state_id != 4) + 1, "fault", "is down", "", "")
            or ignoring (fault) label_replace(
              node_infiniband_link_downed_total > node_infiniband_link_downed_total offset 10m,
              "fault", "went down", "", ""
            )
          )
          * on (instance) group_left (nodename) topk by (instance) (1, node_uname_info),
          "machine", "$1$2", "nodename", "([a-zA-Z][^.]*).*|(.*)"
      ))
      and on (machine) label_replace(label_replace(label_replace(
            topk by (namespace, training_job, world, rank) (1,
              group by (namespace, training_job, world, rank, role, pod, node, host, gpu_uuid, where) (
                fr_rank_finding_info
                unless on (namespace, training_job, world, instance) fr_world_outdated
                unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
              )
            ),
            "machine", "$1", "host", "(.+)"), "machine", "$1", "node", "(.+)"), "machine", "$1", "machine", "([a-zA-Z][^.]*)[.].*"
      )
  - record: world:fr_exporter:info
    expr: |-
      topk by (namespace, training_job, world) (1,
        group by (namespace, training_job, world, instance, scope, page_url) (label_replace(label_join(
              (
                fr_world_state
                unless on (namespace, training_job, world, instance) fr_world_outdated
                unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
              ),
              "page_url", "http://", "page_url", "instance"), "page_url", "$1", "page_url", "(.+)http://.*"
        ))
      )
  - record: rank:fr_paged:timestamp
    expr: |-
      time() * group by (namespace, training_job, world, rank, cause, kind, instance, pod, node, host, gpu_uuid, where, scope, page_url) (label_replace(
          label_replace(label_join(
              topk by (namespace, training_job, world, rank) (1,
                (
                  fr_rank_finding_info{role="culprit"}
                  * on (namespace, training_job, world, instance, rank) group_left (kind) topk by (namespace, training_job, world, instance, rank) (1, fr_rank_page_due == 1)
                  unless on (namespace, training_job, world, instance) fr_world_outdated
                  unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
                )
              ),
              "page_url", "http://", "page_url", "instance"), "page_url", "$1", "page_url", "(.+)http://.*"
          ),
          "instance", "$1", "sidecar", "(.+)"
      ))
  - record: rank:fr_culprit:info
    expr: |-
      group by (namespace, training_job, world, rank, cause, kind, instance, pod, node, host, gpu_uuid, where, scope, page_url) (label_replace(
          label_replace(label_join(
              topk by (namespace, training_job, world, rank) (1,
                (
                  fr_rank_finding_info{role="culprit"}
                  * on (namespace, training_job, world, instance, rank) group_left (kind) topk by (namespace, training_job, world, instance, rank) (1, fr_rank_page_due)
                  unless on (namespace, training_job, world, instance) fr_world_outdated
                  unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
                )
              ),
              "page_url", "http://", "page_url", "instance"), "page_url", "$1", "page_url", "(.+)http://.*"
          ),
          "instance", "$1", "sidecar", "(.+)"
      ))
  - record: world:fr_paged:timestamp
    expr: |-
      time() * topk by (namespace, training_job, world) (1,
        group by (namespace, training_job, world, instance, state, where, scope, page_url) (label_replace(label_join(
              (
                label_replace(
                  (
                    fr_world_page_due == 1 unless on (namespace, training_job, world, instance) (fr_world_standstill_seconds unless on (namespace, training_job, world, instance) fr_world_state{state=~"stalled|desync"})
                    unless on (namespace, training_job, world, instance) fr_world_outdated
                    unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
                  ),
                  "state", "stalled", "", ""
                )
                or on (namespace, training_job, world) label_replace(
                  (
                    fr_world_standstill_seconds unless on (namespace, training_job, world, instance) fr_world_state{state=~"stalled|desync"} and on (namespace, training_job, world, instance) fr_world_page_due == 1
                    unless on (namespace, training_job, world, instance) fr_world_outdated
                    unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
                  )
                  unless on (namespace, training_job, world) (
                    (
                      fr_world_state{state=~"healthy"} and on (namespace, training_job, world, instance) fr_world_ranks{state=~"running|paused"} or fr_world_state{state=~"stalled"}
                    )
                    unless on (namespace, training_job, world, instance) fr_world_outdated
                    unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
                  ),
                  "state", "standstill", "", ""
                )
              )
              unless on (namespace, training_job, world) (
                fr_rank_page_due{kind!="exception"} == 1
                unless on (namespace, training_job, world, instance) fr_world_outdated
                unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
              )
              unless on (namespace, training_job, world, scope) (
                group by (namespace, training_job, world, instance) (
                  last_over_time(fr_world_ranks{scope="", state="paused"}[30s]) # threshold: stalledFor
                  or last_over_time(fr_rank_page_due{scope="", kind!~"exception|wrong_result"}[30s]) # threshold: stalledFor
                )
                unless on (namespace, training_job, world, instance) (fr_world_page_due == 1 or fr_world_outdated)
                or group by (namespace, training_job, world) (last_over_time(fr_world_state{scope="job", state!="no_data"}[30s])) # threshold: stalledFor
              ),
              "page_url", "http://", "page_url", "instance"), "page_url", "$1", "page_url", "(.+)http://.*"
        ))
      )
  - record: world:fr_state:code
    expr: |-
      4 * group by (namespace, training_job, world) (
        fr_rank_culprit
        unless on (namespace, training_job, world, instance) fr_world_outdated
        unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
      )
      or 0 * (
        group by (namespace, training_job, world) (
          fr_world_ranks
          unless on (namespace, training_job, world, instance) fr_world_outdated
          unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        )
        unless group by (namespace, training_job, world) (
          fr_world_ranks{state!~"exited|failed|dead"}
          unless on (namespace, training_job, world, instance) fr_world_outdated
          unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        )
      )
      or 3 * (
        group by (namespace, training_job, world) (
          fr_world_state{state=~"stalled|desync"}
          unless on (namespace, training_job, world, instance) fr_world_outdated
          unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        )
        unless group by (namespace, training_job, world) (
          fr_world_state{state=~"healthy"} and on (namespace, training_job, world, instance) fr_world_ranks{state=~"paused"}
          unless on (namespace, training_job, world, instance) fr_world_outdated
          unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        )
      )
      or 2.5 * (
        group by (namespace, training_job, world) (
          fr_world_standstill_seconds
          unless on (namespace, training_job, world, instance) fr_world_outdated
          unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        )
        unless group by (namespace, training_job, world) (
          fr_world_state{state=~"healthy"} and on (namespace, training_job, world, instance) fr_world_ranks{state=~"running|paused"}
          unless on (namespace, training_job, world, instance) fr_world_outdated
          unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        )
      )
      or 2 * group by (namespace, training_job, world) (
        fr_world_state{scope="", state="no_data"}
        unless on (namespace, training_job, world, instance) fr_world_outdated
        unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
      )
      or 1 * group by (namespace, training_job, world) (
        fr_world_state{state=~"healthy"}
        unless on (namespace, training_job, world, instance) fr_world_outdated
        unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
      )
      or 2 * group by (namespace, training_job, world) (
        fr_world_state
        unless on (namespace, training_job, world, instance) fr_world_outdated
        unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
      )
  - record: world:fr_cleared:timestamp
    expr: |-
      time() * (
        group by (namespace, training_job, world) (
          (
            fr_world_state{state=~"healthy"} and on (namespace, training_job, world, instance) fr_world_ranks{state=~"running|paused|exited"}
            or fr_rank_page_due{kind!="wrong_result"} == 0
          )
          unless on (namespace, training_job, world, instance) fr_world_outdated
          unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        )
        unless group by (namespace, training_job, world) (
          fr_rank_page_due == 1
          unless on (namespace, training_job, world, instance) fr_world_outdated
          unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        )
        unless on (namespace, training_job, world) (
          (
            fr_world_page_due == 1
            unless on (namespace, training_job, world, instance) fr_world_outdated
            unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
          )
          unless on (namespace, training_job, world, scope) (
            group by (namespace, training_job, world, instance) (
              last_over_time(fr_world_ranks{scope="", state="paused"}[30s]) # threshold: stalledFor
              or last_over_time(fr_rank_page_due{scope="", kind!~"exception|wrong_result"}[30s]) # threshold: stalledFor
            )
            unless on (namespace, training_job, world, instance) (fr_world_page_due == 1 or fr_world_outdated)
            or group by (namespace, training_job, world) (last_over_time(fr_world_state{scope="job", state!="no_data"}[30s])) # threshold: stalledFor
          )
        )
      )
  - record: world:fr_ranks:count
    expr: |-
      sum by (namespace, training_job, world, state) (max by (namespace, training_job, world, instance, state) (
          fr_world_ranks{scope=""}
          unless on (namespace, training_job, world, instance) fr_world_outdated
          unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
      ))
      or on (namespace, training_job, world) max by (namespace, training_job, world, state) (
        fr_world_ranks{scope="job"}
        unless on (namespace, training_job, world, instance) fr_world_outdated
        unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
      )
- name: fr-exporter.hangs
  interval: 5s
  rules:
  - alert: CollectiveDesync
    expr: |-
      topk by (namespace, training_job, world, rank) (1,
        (
          last_over_time(rank:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
          >= on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(rank:fr_paged:timestamp[300s])) # threshold: pageHoldSeconds
          unless last_over_time(rank:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
          < on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_cleared:timestamp[300s])) # threshold: pageHoldSeconds
        )
      )
    labels:
      severity: '{{ if eq $labels.kind "exception" }}warning{{ else if eq $labels.cause "exception" }}warning{{ else }}critical{{ end }}'
      kind: ''
      where: ''
      gpu_uuid: ''
      scope: ''
      page_url: ''
    annotations:
      summary: 'Rank {{ $labels.rank }} of {{ $labels.training_job }} has stopped the job: {{ $labels.cause }}{{ with $labels.pod }}, in pod {{ . }}{{ end }}{{ with or $labels.node $labels.host }}, on {{ . }}{{ end }}.{{ with $labels.where }} Last seen: {{ . }}{{ end }}'
      hardware: '{{ $world := printf "namespace=%q, training_job=%q, world=%q" $labels.namespace $labels.training_job $labels.world }}{{ range query (printf "topk(8, rank:fr_gpu_xid:code{%s})" $world) | sortByLabel "rank" }}The GPU of rank {{ .Labels.rank }} last reported Xid {{ .Value }}{{ with .Labels.err_msg }} ({{ . }}){{ end }}. {{ end }}{{ range query (printf "topk(8, link:fr_infiniband_fault:info and on (machine) rank:fr_examined:info{%s})" $world) | sortByLabel "machine" }}InfiniBand {{ .Labels.device }} port {{ .Labels.port }} on {{ .Labels.machine }} {{ .Labels.fault }}. {{ end }}'
      exporter_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      incident_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/incident?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      runbook: docs/alerts.md#collectivedesync
      runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#collectivedesync'
  - alert: RankHoldsUpJob
    expr: |-
      topk by (namespace, training_job, world, rank) (1, rank:fr_culprit:info{kind!="wrong_result"})
      unless on (namespace, training_job, world, rank) (
        last_over_time(rank:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        >= on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(rank:fr_paged:timestamp[300s])) # threshold: pageHoldSeconds
        unless last_over_time(rank:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        < on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_cleared:timestamp[300s])) # threshold: pageHoldSeconds
      )
    labels:
      severity: warning
      kind: ''
      where: ''
      gpu_uuid: ''
      scope: ''
      page_url: ''
    annotations:
      summary: 'Peers wait for rank {{ $labels.rank }} of {{ $labels.training_job }}, which is {{ $labels.cause }}{{ with $labels.pod }}, in pod {{ . }}{{ end }}{{ with or $labels.node $labels.host }}, on {{ . }}{{ end }}.{{ with $labels.where }} Last seen: {{ . }}{{ end }}'
      hardware: '{{ $world := printf "namespace=%q, training_job=%q, world=%q" $labels.namespace $labels.training_job $labels.world }}{{ range query (printf "topk(8, rank:fr_gpu_xid:code{%s})" $world) | sortByLabel "rank" }}The GPU of rank {{ .Labels.rank }} last reported Xid {{ .Value }}{{ with .Labels.err_msg }} ({{ . }}){{ end }}. {{ end }}{{ range query (printf "topk(8, link:fr_infiniband_fault:info and on (machine) rank:fr_examined:info{%s})" $world) | sortByLabel "machine" }}InfiniBand {{ .Labels.device }} port {{ .Labels.port }} on {{ .Labels.machine }} {{ .Labels.fault }}. {{ end }}'
      exporter_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      incident_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/incident?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      runbook: docs/alerts.md#rankholdsupjob
      runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#rankholdsupjob'
  - alert: CollectiveMismatchFinished
    expr: topk by (namespace, training_job, world, rank) (1, rank:fr_culprit:info{kind="wrong_result"})
    labels:
      severity: warning
      kind: ''
      where: ''
      gpu_uuid: ''
      scope: ''
      page_url: ''
    annotations:
      summary: 'Rank {{ $labels.rank }} of {{ $labels.training_job }} called something other than its peers did, and all finished it.{{ with $labels.where }} Last seen: {{ . }}{{ end }}'
      exporter_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      runbook: docs/alerts.md#collectivemismatchfinished
      runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#collectivemismatchfinished'
  - alert: CollectiveStalled
    expr: |-
      group by (namespace, training_job, world) (world:fr_state:code == 3)
      * on (namespace, training_job, world) group_left (instance, scope, page_url) topk by (namespace, training_job, world) (1, world:fr_exporter:info)
      unless on (namespace, training_job, world) (
        last_over_time(world:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        >= on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_paged:timestamp[300s])) # threshold: pageHoldSeconds
        unless last_over_time(world:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        < on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_cleared:timestamp[300s])) # threshold: pageHoldSeconds
      )
      unless on (namespace, training_job, world) (
        last_over_time(rank:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        >= on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(rank:fr_paged:timestamp[300s])) # threshold: pageHoldSeconds
        unless last_over_time(rank:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        < on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_cleared:timestamp[300s])) # threshold: pageHoldSeconds
      )
    for: '30s' # threshold: stalledFor
    labels:
      severity: warning
      instance: ''
      state: ''
      where: ''
      scope: ''
      page_url: ''
    annotations:
      summary: 'Ranks of {{ $labels.training_job }} wait, and no rank can be named as the cause.{{ $world := printf "namespace=%q, training_job=%q, world=%q" $labels.namespace $labels.training_job $labels.world }}{{ range query (printf "topk(4, rank:fr_examined:info{role=''suspect'', %s})" $world) | sortByLabel "rank" }} Rank {{ .Labels.rank }}{{ with or .Labels.node .Labels.host }}, on {{ . }},{{ end }} is a suspect.{{ with .Labels.where }} Last seen: {{ . }}.{{ end }}{{ end }}'
      hardware: '{{ $world := printf "namespace=%q, training_job=%q, world=%q" $labels.namespace $labels.training_job $labels.world }}{{ range query (printf "topk(8, rank:fr_gpu_xid:code{%s})" $world) | sortByLabel "rank" }}The GPU of rank {{ .Labels.rank }} last reported Xid {{ .Value }}{{ with .Labels.err_msg }} ({{ . }}){{ end }}. {{ end }}{{ range query (printf "topk(8, link:fr_infiniband_fault:info and on (machine) rank:fr_examined:info{%s})" $world) | sortByLabel "machine" }}InfiniBand {{ .Labels.device }} port {{ .Labels.port }} on {{ .Labels.machine }} {{ .Labels.fault }}. {{ end }}'
      exporter_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      incident_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/incident?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      runbook: docs/alerts.md#collectivestalled
      runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#collectivestalled'
  - alert: CollectiveStalled
    expr: |-
      topk by (namespace, training_job, world) (1,
        (
          last_over_time(world:fr_paged:timestamp{state="stalled"}[300s]) # threshold: pageHoldSeconds
          >= on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_paged:timestamp[300s])) # threshold: pageHoldSeconds
          unless last_over_time(world:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
          < on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_cleared:timestamp[300s])) # threshold: pageHoldSeconds
        )
      )
      unless on (namespace, training_job, world) (
        last_over_time(rank:fr_paged:timestamp{kind!="exception"}[300s]) # threshold: pageHoldSeconds
        >= on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(rank:fr_paged:timestamp[300s])) # threshold: pageHoldSeconds
        unless last_over_time(rank:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        < on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_cleared:timestamp[300s])) # threshold: pageHoldSeconds
      )
    labels:
      severity: critical
      instance: ''
      state: ''
      where: ''
      scope: ''
      page_url: ''
    annotations:
      summary: 'Ranks of {{ $labels.training_job }} wait, and no rank can be named as the cause.{{ $world := printf "namespace=%q, training_job=%q, world=%q" $labels.namespace $labels.training_job $labels.world }}{{ range query (printf "topk(4, rank:fr_examined:info{role=''suspect'', %s})" $world) | sortByLabel "rank" }} Rank {{ .Labels.rank }}{{ with or .Labels.node .Labels.host }}, on {{ . }},{{ end }} is a suspect.{{ with .Labels.where }} Last seen: {{ . }}.{{ end }}{{ end }}'
      hardware: '{{ $world := printf "namespace=%q, training_job=%q, world=%q" $labels.namespace $labels.training_job $labels.world }}{{ range query (printf "topk(8, rank:fr_gpu_xid:code{%s})" $world) | sortByLabel "rank" }}The GPU of rank {{ .Labels.rank }} last reported Xid {{ .Value }}{{ with .Labels.err_msg }} ({{ . }}){{ end }}. {{ end }}{{ range query (printf "topk(8, link:fr_infiniband_fault:info and on (machine) rank:fr_examined:info{%s})" $world) | sortByLabel "machine" }}InfiniBand {{ .Labels.device }} port {{ .Labels.port }} on {{ .Labels.machine }} {{ .Labels.fault }}. {{ end }}'
      exporter_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      incident_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/incident?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      runbook: docs/alerts.md#collectivestalled
      runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#collectivestalled'
  - alert: JobStandsStill
    expr: |-
      (
        bottomk by (namespace, training_job, world) (1, max by (namespace, training_job, world, where) (
            fr_world_standstill_seconds
            unless on (namespace, training_job, world, instance) fr_world_outdated
            unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        ))
        > 600 # threshold: standstillSeconds
        and on (namespace, training_job, world) world:fr_state:code == 2.5
      )
      * on (namespace, training_job, world) group_left (instance, scope, page_url) topk by (namespace, training_job, world) (1, world:fr_exporter:info)
      unless on (namespace, training_job, world) (
        last_over_time(world:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        >= on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_paged:timestamp[300s])) # threshold: pageHoldSeconds
        unless last_over_time(world:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        < on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_cleared:timestamp[300s])) # threshold: pageHoldSeconds
      )
      unless on (namespace, training_job, world) (
        last_over_time(rank:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        >= on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(rank:fr_paged:timestamp[300s])) # threshold: pageHoldSeconds
        unless last_over_time(rank:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        < on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_cleared:timestamp[300s])) # threshold: pageHoldSeconds
      )
    labels:
      severity: warning
      instance: ''
      state: ''
      where: ''
      scope: ''
      page_url: ''
    annotations:
      summary: 'No rank of {{ $labels.training_job }} advances, and none is known to wait for another.{{ with $labels.where }} Last seen: {{ . }}{{ end }}'
      hardware: '{{ $world := printf "namespace=%q, training_job=%q, world=%q" $labels.namespace $labels.training_job $labels.world }}{{ range query (printf "topk(8, rank:fr_gpu_xid:code{%s})" $world) | sortByLabel "rank" }}The GPU of rank {{ .Labels.rank }} last reported Xid {{ .Value }}{{ with .Labels.err_msg }} ({{ . }}){{ end }}. {{ end }}{{ range query (printf "topk(8, link:fr_infiniband_fault:info and on (machine) rank:fr_examined:info{%s})" $world) | sortByLabel "machine" }}InfiniBand {{ .Labels.device }} port {{ .Labels.port }} on {{ .Labels.machine }} {{ .Labels.fault }}. {{ end }}'
      exporter_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      incident_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/incident?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      runbook: docs/alerts.md#jobstandsstill
      runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#jobstandsstill'
  - alert: JobStandsStill
    expr: |-
      topk by (namespace, training_job, world) (1,
        (
          last_over_time(world:fr_paged:timestamp{state="standstill"}[300s]) # threshold: pageHoldSeconds
          >= on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_paged:timestamp[300s])) # threshold: pageHoldSeconds
          unless last_over_time(world:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
          < on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_cleared:timestamp[300s])) # threshold: pageHoldSeconds
        )
      )
      unless on (namespace, training_job, world) (
        last_over_time(rank:fr_paged:timestamp{kind!="exception"}[300s]) # threshold: pageHoldSeconds
        >= on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(rank:fr_paged:timestamp[300s])) # threshold: pageHoldSeconds
        unless last_over_time(rank:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        < on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_cleared:timestamp[300s])) # threshold: pageHoldSeconds
      )
    labels:
      severity: critical
      instance: ''
      state: ''
      where: ''
      scope: ''
      page_url: ''
    annotations:
      summary: 'No rank of {{ $labels.training_job }} advances, and none is known to wait for another.{{ with $labels.where }} Last seen: {{ . }}{{ end }}'
      hardware: '{{ $world := printf "namespace=%q, training_job=%q, world=%q" $labels.namespace $labels.training_job $labels.world }}{{ range query (printf "topk(8, rank:fr_gpu_xid:code{%s})" $world) | sortByLabel "rank" }}The GPU of rank {{ .Labels.rank }} last reported Xid {{ .Value }}{{ with .Labels.err_msg }} ({{ . }}){{ end }}. {{ end }}{{ range query (printf "topk(8, link:fr_infiniband_fault:info and on (machine) rank:fr_examined:info{%s})" $world) | sortByLabel "machine" }}InfiniBand {{ .Labels.device }} port {{ .Labels.port }} on {{ .Labels.machine }} {{ .Labels.fault }}. {{ end }}'
      exporter_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      incident_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/incident?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      runbook: docs/alerts.md#jobstandsstill
      runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#jobstandsstill'
  - alert: CollectiveTimeoutNear
    expr: |-
      (
        max by (namespace, training_job, world) (
          fr_world_timeout_used_ratio
          unless on (namespace, training_job, world, instance) fr_world_outdated
          unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        )
        >= 0.8 # threshold: timeoutNearFraction
      )
      * on (namespace, training_job, world) group_left (instance, scope, page_url) topk by (namespace, training_job, world) (1, world:fr_exporter:info)
    labels:
      severity: warning
      instance: ''
      scope: ''
      page_url: ''
    annotations:
      summary: A wait in {{ $labels.training_job }} has used {{ $value | humanizePercentage }} of its timeout.
      exporter_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      runbook: docs/alerts.md#collectivetimeoutnear
      runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#collectivetimeoutnear'
  - alert: RankVanished
    expr: |-
      max by (namespace, training_job, world, instance, pod, node) (label_replace(
          topk by (namespace, training_job, world, pod, node, sidecar) (1,
            (
              fr_world_vanished_ranks
              unless on (namespace, training_job, world, instance) fr_world_outdated
              unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
            )
          ),
          "instance", "$1", "sidecar", "(.+)"
      ))
      and on (namespace, training_job, world) (
        fr_world_state{state="stalled"}
        unless on (namespace, training_job, world, instance) fr_world_outdated
        unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
      )
      unless on (namespace, training_job, world) (
        last_over_time(rank:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        >= on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(rank:fr_paged:timestamp[300s])) # threshold: pageHoldSeconds
        unless last_over_time(rank:fr_paged:timestamp[300s]) # threshold: pageHoldSeconds
        < on (namespace, training_job, world) group_left () max by (namespace, training_job, world) (last_over_time(world:fr_cleared:timestamp[300s])) # threshold: pageHoldSeconds
      )
    for: 10s
    labels:
      severity: warning
    annotations:
      summary: '{{ $value }} of {{ $labels.training_job }}''s ranks, in {{ or $labels.pod $labels.instance }}, went without a clean exit and left their peers waiting.'
      runbook: docs/alerts.md#rankvanished
- name: fr-exporter.rates
  interval: 30s
  rules:
  - record: rank:fr_straggling:ratio_rate5m
    expr: |-
      max by (namespace, training_job, world, rank) (
        rate(fr_straggler_delay_seconds_total[5m])
        unless on (namespace, training_job, world, instance) fr_world_outdated
        unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
      ) > 0.01
  - record: rank:fr_event_cache_requests:rate5m
    expr: |-
      max by (namespace, training_job, world, rank, source) (
        rate(fr_event_cache_requests_total{source="counted"}[5m])
        or ignoring (source) rate(fr_event_cache_requests_total{source="reported"}[5m])
        or ignoring (source) rate(fr_event_cache_requests_total{source="estimated"}[5m])
      )
  - record: rank:fr_event_cache_misses:rate5m
    expr: |-
      max by (namespace, training_job, world, rank, source) (
        rate(fr_event_cache_requests_total{source="counted"}[5m])
        or ignoring (source) rate(fr_event_cache_requests_total{source="reported"}[5m])
        or ignoring (source) rate(fr_event_cache_requests_total{source="estimated"}[5m])
      )
      - max by (namespace, training_job, world, rank, source) (rate(fr_event_cache_hits_total[5m])) > 0
  - record: actor:fr_weight_sync_slowdown:ratio
    expr: |-
      quantile_over_time(0.5, fr_weight_sync_actor_last_seconds[5m]) / (
        min_over_time(((fr_weight_sync_actor_seconds_total - fr_weight_sync_actor_last_seconds > 0) / (fr_weight_sync_actor_syncs_total - 1 >= 5))[3h:1m])
        or (fr_weight_sync_actor_seconds_total - fr_weight_sync_actor_last_seconds > 0) / (fr_weight_sync_actor_syncs_total - 1 >= 5)
      )
      and changes(fr_weight_sync_actor_syncs_total[30m]) > 0
  - record: job:fr_blind_exporters:count
    expr: |-
      label_replace(
        count by (namespace, training_job) (
          fr_exporter_training_job_info
          and on (instance) fr_exporter_readable_inputs{kind="stats"}
          unless on (instance) (
            fr_exporter_ranks{source!="dumps"} > 0 or fr_weight_sync_in_progress or fr_planner_runs_total
            or fr_exporter_readable_inputs{kind="probe"} == 0
          )
        )
        unless on (namespace, training_job) (
          min by (namespace, training_job) (sum by (namespace, training_job, world) (fr_world_ranks{scope=""}) - max by (namespace, training_job, world) (fr_world_size)) >= 0
          and on (namespace, training_job) fr_world_info{source!="dumps"}
        ),
        "reason", "no_probe", "", ""
      )
      or label_replace(
        count by (namespace, training_job) (max by (namespace, training_job, instance) (fr_probe_ranks{recorder!="on"}) > 0),
        "reason", "recorder_off", "", ""
      )
      or label_replace(
        count by (namespace, training_job) (max by (namespace, training_job, instance) (fr_probe_invisible_dump_ranks) > 0),
        "reason", "dumps_invisible", "", ""
      )
      or label_replace(
        count by (namespace, training_job) (
          group by (namespace, instance) (fr_exporter_unreadable_files > 0 or fr_exporter_failed_collectors > 0)
          * on (namespace, instance) group_left (training_job) (
            group by (namespace, instance, training_job) (fr_exporter_training_job_info)
            or on (namespace, instance) group by (namespace, instance) (fr_exporter_unreadable_files)
          )
        ),
        "reason", "unreadable", "", ""
      )
- name: fr-exporter.trends
  interval: 30s
  rules:
  - alert: PersistentStraggler
    expr: |-
      (max by (namespace, training_job, world, rank, cause, node) (
          max_over_time(fr_slowdown_info{cause=~"slow_gpu|slow_link"}[2m])
          unless on (namespace, training_job, world, instance) fr_world_outdated
          unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        ) > 0.15) # threshold: stragglerRatio
      * on (namespace, training_job, world, rank) group_left (instance, pod, host) topk by (namespace, training_job, world, rank) (1,
        fr_rank_info and on (namespace, training_job, world, rank) max_over_time(fr_slowdown_info{cause=~"slow_gpu|slow_link"}[2m])
        or on (namespace, training_job, world, rank) group by (namespace, training_job, world, rank) (max_over_time(fr_slowdown_info{cause=~"slow_gpu|slow_link"}[2m]))
      )
      * on (namespace, training_job, world) group_left (scope, page_url) topk by (namespace, training_job, world) (1, world:fr_exporter:info)
    for: '15m' # threshold: stragglerFor
    labels:
      severity: warning
      scope: ''
      page_url: ''
    annotations:
      summary: '{{ if eq $labels.cause "slow_gpu" }}A slow GPU{{ else }}A slow link{{ end }}{{ if $labels.rank }} of rank {{ $labels.rank }}{{ end }}{{ if $labels.node }} on {{ $labels.node }}{{ end }} costs {{ $labels.training_job }} {{ $value | humanizePercentage }} of its time.'
      exporter_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      runbook: docs/alerts.md#persistentstraggler
      runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#persistentstraggler'
  - alert: JobSlowedDown
    expr: |-
      max by (namespace, training_job, world, cause, where) (
        topk by (namespace, training_job, world) (1, (
            fr_world_slowdown_ratio{cause!="unknown"}
            unless on (namespace, training_job, world, instance) fr_world_outdated
            unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        ))
        or on (namespace, training_job, world) topk by (namespace, training_job, world) (1, (
            fr_world_slowdown_ratio
            unless on (namespace, training_job, world, instance) fr_world_outdated
            unless on (namespace, training_job, world, scope) group by (namespace, training_job, world) (fr_world_state{scope="job", state!="no_data"})
        ))
      )
      * on (namespace, training_job, world) group_left (scope, page_url) topk by (namespace, training_job, world) (1, world:fr_exporter:info)
    for: 1m
    labels:
      severity: warning
      scope: ''
      page_url: ''
      where: ''
    annotations:
      summary: Steps of {{ $labels.training_job }} take {{ $value | printf "%.2f" }} times as long as usual. The cause is {{ $labels.cause }}{{ if $labels.where }}, in {{ $labels.where }}{{ end }}.
      exporter_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/?training_job={{ urlquery $labels.training_job }}&world={{ urlquery $labels.world }}{{ if $labels.scope }}&namespace={{ urlquery $labels.namespace }}{{ end }}'
      runbook: docs/alerts.md#jobsloweddown
      runbook_url: '{{ or $labels.page_url (print "http://" $labels.instance) }}/runbook#jobsloweddown'
  - alert: EventCacheMissing
    expr: count by (namespace, training_job, world) (60 * rank:fr_event_cache_misses:rate5m > 1) # threshold: eventCacheMissesPerMinute
    for: '15m' # threshold: eventCacheFor
    labels:
      severity: warning
    annotations:
      summary: '{{ $value }} of {{ $labels.training_job }}''s ranks keep allocating CUDA events after warm-up.'
      runbook: docs/alerts.md#eventcachemissing
  - alert: PlannerFailed
    expr: |-
      time() - max by (namespace, training_job, planner, technique, reason) (
        last_over_time(fr_planner_last_failure_timestamp_seconds[15m])
      ) < 900
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.planner }} found no plan for {{ $labels.training_job }}: {{ $labels.reason }}.'
      runbook: docs/alerts.md#plannerfailed
  - alert: WeightSyncSlow
    expr: |-
      max by (namespace, training_job, instance) (
        (
          quantile_over_time(0.5, fr_weight_sync_last_duration_seconds[5m]) / (
            min_over_time(((fr_weight_sync_duration_seconds_sum - fr_weight_sync_last_duration_seconds > 0) / (fr_weight_sync_duration_seconds_count - 1 >= 5))[3h:1m])
            or (fr_weight_sync_duration_seconds_sum - fr_weight_sync_last_duration_seconds > 0) / (fr_weight_sync_duration_seconds_count - 1 >= 5)
          )
          > 2 # threshold: weightSyncSlowdown
          and quantile_over_time(0.5, fr_weight_sync_last_duration_seconds[5m]) > 1 # threshold: weightSyncMinSeconds
          or
          quantile_over_time(0.5, fr_weight_sync_last_duration_seconds[30m]) / (
            min_over_time(((fr_weight_sync_duration_seconds_sum - fr_weight_sync_last_duration_seconds > 0) / (fr_weight_sync_duration_seconds_count - 1 >= 5))[3h:1m])
            or (fr_weight_sync_duration_seconds_sum - fr_weight_sync_last_duration_seconds > 0) / (fr_weight_sync_duration_seconds_count - 1 >= 5)
          )
          > 2 # threshold: weightSyncSlowdown
          and quantile_over_time(0.5, fr_weight_sync_last_duration_seconds[30m]) > 1 # threshold: weightSyncMinSeconds
        )
        and time() - fr_weight_sync_last_success_timestamp_seconds < 1800
      )
    for: '5m' # threshold: weightSyncFor
    labels:
      severity: warning
    annotations:
      summary: Weight syncs of {{ $labels.training_job }} take {{ printf "%.1f" $value }} times as long as they did.
      exporter_url: http://{{ $labels.instance }}/
      runbook: docs/alerts.md#weightsyncslow
  - alert: WeightSyncUneven
    expr: |-
      max by (namespace, training_job, instance, actor) (
        actor:fr_weight_sync_slowdown:ratio
        > on (namespace, training_job) group_left () (
          clamp_min(min by (namespace, training_job) (actor:fr_weight_sync_slowdown:ratio), 1) * 2 # threshold: weightSyncSlowdown
        )
        and quantile_over_time(0.5, fr_weight_sync_actor_last_seconds[5m]) > 1 # threshold: weightSyncMinSeconds
      )
    for: '5m' # threshold: weightSyncFor
    labels:
      severity: warning
    annotations:
      summary: Actor {{ $labels.actor }} of {{ $labels.training_job }} takes {{ printf "%.1f" $value }} times as long to sync as it did.
      exporter_url: http://{{ $labels.instance }}/
      runbook: docs/alerts.md#weightsyncuneven
  - alert: WeightSyncStuck
    expr: |-
      max by (namespace, training_job, instance, actor) (
        fr_weight_sync_awaited_actor_seconds
        or ignoring (actor) (time() - fr_weight_sync_in_progress_since_timestamp_seconds)
      ) > 300 # threshold: weightSyncStuckSeconds
    labels:
      severity: warning
    annotations:
      summary: A weight sync of {{ $labels.training_job }} has waited {{ $value | humanizeDuration }}{{ with $labels.actor }} for actor {{ . }}{{ end }}.
      exporter_url: http://{{ $labels.instance }}/
      runbook: docs/alerts.md#weightsyncstuck
  - alert: WeightSyncStopped
    expr: |-
      time() - max by (namespace, training_job) (fr_weight_sync_last_success_timestamp_seconds) > 300 # threshold: weightSyncStuckSeconds
      > 3 * avg_over_time((max by (namespace, training_job) (fr_weight_sync_last_success_timestamp_seconds) - max by (namespace, training_job) (fr_weight_sync_last_success_timestamp_seconds offset 1m) > 0)[6h:1m])
      and on (namespace, training_job) fr_weight_sync_processes > 0
      unless on (namespace, training_job) fr_weight_sync_in_progress > 0
      unless on (namespace, training_job) world:fr_state:code >= 3
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.training_job }} is still running, and has not synced its weights for {{ $value | humanizeDuration }}.'
      runbook: docs/alerts.md#weightsyncstopped
  - alert: WeightSyncFailed
    expr: |-
      time() - max by (namespace, training_job, instance, actor) (
        last_over_time(fr_weight_sync_actor_last_failure_timestamp_seconds[15m])
        == ignoring (actor) group_left last_over_time(fr_weight_sync_last_failure_timestamp_seconds[15m])
        or ignoring (actor) last_over_time(fr_weight_sync_last_failure_timestamp_seconds[15m])
      ) < 900
    labels:
      severity: warning
    annotations:
      summary: A weight sync of {{ $labels.training_job }} failed{{ with $labels.actor }} at actor {{ . }}{{ end }}.
      exporter_url: http://{{ $labels.instance }}/
      runbook: docs/alerts.md#weightsyncfailed
  - alert: ExporterDown
    expr: max by (namespace, pod, instance) (up{app="fr-exporter", hub=""}) == 0
    for: '2m' # threshold: exporterDownFor
    labels:
      severity: warning
    annotations:
      summary: The exporter in {{ or $labels.pod $labels.instance }} does not answer, so its ranks are out of sight.
      runbook: docs/alerts.md#exporterdown
  - alert: HubDown
    expr: |-
      group by (hub) (last_over_time(up{app="fr-exporter", hub!=""}[1h]))
      unless on (hub) up{app="fr-exporter", hub!=""} == 1
    for: '2m' # threshold: exporterDownFor
    labels:
      severity: warning
    annotations:
      summary: The hub {{ $labels.hub }} does not answer, so only what a single pod can tell is reported of its jobs.
      runbook: docs/alerts.md#hubdown
  - alert: HubBlind
    expr: |-
      label_replace(
        count by (hub, instance) (fr_exporter_discovery_success == 0),
        "reason", "discovery", "", ""
      )
      or label_replace(
        max by (hub, instance) (fr_exporter_sidecars{state="failing"} > 0),
        "reason", "sidecars", "", ""
      )
    for: '10m' # threshold: exporterBlindFor
    labels:
      severity: warning
    annotations:
      summary: The hub {{ or $labels.hub $labels.instance }} gets no answer from {{ $value }} of its {{ if eq $labels.reason "discovery" }}sources of sidecars{{ else }}sidecars{{ end }}.
      runbook: docs/alerts.md#hubblind
  - alert: ExporterStuck
    expr: |-
      label_replace(
        max by (namespace, pod, instance) (fr_exporter_feed_age_seconds) > 60, # threshold: feedStaleSeconds
        "reason", "stale_feed", "", ""
      )
      or label_replace(
        max by (namespace, pod, instance) (fr_exporter_unjudged_worlds) > 0,
        "reason", "unjudged", "", ""
      )
    for: '1m' # threshold: exporterStuckFor
    labels:
      severity: warning
    annotations:
      summary: The exporter in {{ or $labels.pod $labels.instance }} answers, but {{ if eq $labels.reason "unjudged" }}fails to judge {{ $value }} of its worlds{{ else }}has read nothing new for {{ $value | humanizeDuration }}{{ end }}.
      runbook: docs/alerts.md#exporterstuck
  - alert: IncidentHandlingFailed
    expr: |-
      label_replace(
        max by (namespace, pod, instance) (1 - fr_exporter_incident_store_up) > 0,
        "reason", "store", "", ""
      )
      or max by (namespace, pod, instance, reason) (label_replace(
          increase(fr_exporter_actions_total{result="failed"}[15m]) > 0, "reason", "$1", "action", "(.*)"
      ))
    labels:
      severity: warning
    annotations:
      summary: The exporter in {{ or $labels.pod $labels.instance }} {{ if eq $labels.reason "store" }}cannot store its incidents{{ else }}failed in its action {{ $labels.reason }}{{ end }}.
      runbook: docs/alerts.md#incidenthandlingfailed
  - alert: ProbeMissing
    expr: count by (namespace, training_job) (fr_exporter_training_job_info and on (instance) fr_exporter_readable_inputs{kind="probe"} == 0)
    for: '1m' # threshold: probeMissingFor
    labels:
      severity: warning
    annotations:
      summary: No Python has started with the probe in {{ $value }} of {{ $labels.training_job }}'s pods. Give them the annotation fr-exporter/attach-to, with the name of the trainer's container.
      runbook: docs/alerts.md#probemissing
  - alert: ScrapeLabelsRewritten
    expr: group by (namespace, hub, instance) (fr_world_info{scope="job", exported_namespace!=""})
    labels:
      severity: warning
    annotations:
      summary: Prometheus replaces the jobs' namespaces in the series of the hub {{ or $labels.hub $labels.instance }} with the hub's own. Set honor_labels on its scrape job. OpenShift's user-workload monitoring forbids that.
      runbook: docs/alerts.md#scrapelabelsrewritten
  - alert: ExporterBlind
    expr: job:fr_blind_exporters:count
    for: '10m' # threshold: exporterBlindFor
    labels:
      severity: warning
    annotations:
      summary: '{{ $value }} of {{ with $labels.training_job }}{{ . }}''s{{ else }}the{{ end }} exporters could miss a hang: {{ $labels.reason }}.'
      runbook: docs/alerts.md#exporterblind
