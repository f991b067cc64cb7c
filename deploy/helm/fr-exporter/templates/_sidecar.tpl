{{/*
The sidecar, in five parts for a pod template. The injection policy is built from the same parts. Each takes a dict:

  chart         this chart's context; in a parent chart, (index .Subcharts "fr-exporter")
  jobLabel      the pod label that names the job
  attemptLabel  optional: a pod label that is the same in all pods of an attempt, and differs between attempts
  dumpClaim     optional: a claim to keep dumps on, in a folder for each job; by default they end with the pod
*/}}

{{- define "fr-exporter.podLabels" -}}
fr-exporter/mode: sidecar
{{- end }}

{{/*
A native sidecar, so that Jobs complete. It has no probes, which would hold the trainer back or make the pod unready,
and declares no port, which under hostNetwork would become a host port that the scheduler has to find free.
*/}}
{{- define "fr-exporter.initContainers" -}}
{{- $sidecar := .chart.Values.sidecar }}
{{- $settings := dict "FR_EXPORTER_LINGER" $sidecar.linger }}
{{- if .chart.Values.webConfigSecret }}{{ $_ := set $settings "FR_EXPORTER_WEB_CONFIG_FILE" "/fr-exporter/web/web.yml" }}{{ end }}
{{- with include "fr-exporter.publicKey" .chart }}{{ $_ := set $settings "FR_EXPORTER_WEB_PUBLIC_KEY" . }}{{ end }}
{{- if .dumpClaim }}{{ $_ := set $settings "FR_EXPORTER_LOCAL_RANKS_ONLY" "true" }}{{ end -}}
- name: fr-exporter-probe
  command: [fr-exporter-pod, prepare]
  {{- include "fr-exporter.container" .chart | nindent 2 }}
  resources: {{- toYaml $sidecar.resources | nindent 4 }}
  volumeMounts:
    - {name: fr-exporter-probe, mountPath: /fr-exporter/probe}
    - {name: fr-exporter-stats, mountPath: /fr-exporter/shm}
- name: fr-exporter
  restartPolicy: Always
  command: [fr-exporter-pod, serve]
  {{- include "fr-exporter.container" .chart | nindent 2 }}
  resources: {{- toYaml $sidecar.resources | nindent 4 }}
  env:
    {{- include "fr-exporter.sharedEnv" . | trim | nindent 4 }}
    - name: FR_EXPORTER_POD
      valueFrom: {fieldRef: {fieldPath: metadata.name}}
    - name: FR_EXPORTER_NODE
      valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
    {{- include "fr-exporter.serveEnv" (dict "chart" .chart "settings" $settings) | trim | nindent 4 }}
  volumeMounts:
    {{- include "fr-exporter.sharedMounts" . | nindent 4 }}
    {{- if .chart.Values.webConfigSecret }}
    - {name: fr-exporter-web, mountPath: /fr-exporter/web, readOnly: true}
    {{- end }}
{{- end }}

{{- define "fr-exporter.trainerEnv" -}}
{{ include "fr-exporter.sharedEnv" . | trim }}
{{- with .attemptLabel }}
- name: FR_EXPORTER_ATTEMPT
  valueFrom: {fieldRef: {fieldPath: "metadata.labels['{{ . }}']"}}
{{- end }}
{{ include "fr-exporter.recorderEnv" . }}
{{- end }}

{{/*
Python puts LIB/pythonXY.zip on its path whether or not it exists, also in a venv, and takes a folder of that name as
it would any other. Mounting the probe there leaves PYTHONPATH, which we cannot see in the image, alone.
*/}}
{{- define "fr-exporter.trainerMounts" -}}
{{ include "fr-exporter.sharedMounts" . }}
- {name: fr-exporter-probe, mountPath: /fr-exporter/probe, readOnly: true}
{{- range $lib := .chart.Values.sidecar.pythonLibs }}
{{- range $.chart.Values.sidecar.pythonVersions }}
- {name: fr-exporter-probe, mountPath: {{ $lib }}/python{{ replace "." "" . }}.zip, readOnly: true}
{{- end }}
{{- end }}
{{- end }}

{{/* A full tmpfs only refuses writes. A size limit on the dumps' disk would evict the pod, so there is none. */}}
{{- define "fr-exporter.volumes" -}}
- name: fr-exporter-probe
  emptyDir: {}
- name: fr-exporter-stats
  emptyDir: {medium: Memory, sizeLimit: {{ toJson .chart.Values.sidecar.statsSize }}}
- name: fr-exporter-dumps
  {{- if .dumpClaim }}
  persistentVolumeClaim: {claimName: {{ quote .dumpClaim }}}
  {{- else }}
  emptyDir: {}
  {{- end }}
{{- with .chart.Values.webConfigSecret }}
{{- /* Optional, or a namespace without it could start no job. */}}
- name: fr-exporter-web
  secret: {secretName: {{ quote . }}, optional: true}
{{- end }}
{{- end }}

{{/* The templates below are this chart's own. */}}

{{- define "fr-exporter.sharedEnv" -}}
{{- if not .injected }}
- name: FR_EXPORTER_TRAINING_JOB
  valueFrom: {fieldRef: {fieldPath: "metadata.labels['{{ required "fr-exporter's templates need a jobLabel" .jobLabel }}']"}}
{{- end }}
- {name: FR_EXPORTER_STATS_DIR, value: /fr-exporter/shm/stats}
- {name: FR_EXPORTER_DUMP_DIR, value: /fr-exporter/dumps}
{{- end }}

{{- define "fr-exporter.sharedMounts" -}}
- {name: fr-exporter-stats, mountPath: /fr-exporter/shm}
- {name: fr-exporter-dumps, mountPath: /fr-exporter/dumps{{ if .dumpClaim }}, subPathExpr: $(FR_EXPORTER_TRAINING_JOB){{ end }}}
{{- end }}

{{/* The probe would set these too. Set here, a job that it cannot reach still leaves dumps. */}}
{{- define "fr-exporter.recorderEnv" -}}
- {name: TORCH_FR_BUFFER_SIZE, value: "2000"}
- {name: TORCH_NCCL_TRACE_BUFFER_SIZE, value: "2000"}
- {name: TORCH_NCCL_DUMP_ON_TIMEOUT, value: "1"}
- {name: TORCH_FR_DUMP_TEMP_FILE, value: /fr-exporter/dumps/rank_}
- {name: TORCH_NCCL_DEBUG_INFO_TEMP_FILE, value: /fr-exporter/dumps/rank_}
{{- end }}
