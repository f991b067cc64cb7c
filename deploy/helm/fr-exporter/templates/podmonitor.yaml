{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "fr-exporter.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (dict) .Values.podMonitor.labels (include "fr-exporter.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    {{- with .Values.podMonitor.namespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchExpressions:
      - {key: fr-exporter/mode, operator: Exists}
      - {key: fr-exporter/mode, operator: NotIn, values: [hub]}
  podMetricsEndpoints:
    - interval: {{ .Values.podMonitor.interval }}
      {{- include "fr-exporter.scrapeAccess" .Values.podMonitor | nindent 6 }}
      # fr_rank_info has its own `pod` and `node`.
      honorLabels: true
      relabelings:
        # A pod has an address while its init containers run, before any exporter could answer.
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_phase]
          regex: fr-exporter;Running
        # The sidecar declares no port.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: ([^:]+)
          targetLabel: __address__
          replacement: "$1:{{ int .Values.port }}"
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: (.*:.*)
          targetLabel: __address__
          replacement: "[$1]:{{ int .Values.port }}"
        # How the rules find our `up` series.
        - action: replace
          targetLabel: app
          replacement: fr-exporter
      {{- $hub := not (empty (include "fr-exporter.hubs" . | fromJsonArray)) }}
      {{- $drop := .Values.podMonitor.dropPerGroupSeries }}
      {{- if kindIs "bool" $drop | ternary $drop $hub }}
      {{- if not $hub }}{{ fail "podMonitor.dropPerGroupSeries needs a hub: without one, the dashboards and the straggler alert read those series" }}{{ end }}
        # No hub speaks for a standalone exporter, so all its series are kept.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_fr_exporter_mode]
          regex: (standalone)
          targetLabel: mode
      metricRelabelings:
        - action: drop
          sourceLabels: [mode, __name__]
          regex: {{ .Files.Lines "files/dropped-series.txt" | compact | join "|" | printf ";(%s)" | quote }}
        - action: drop
          sourceLabels: [mode, __name__, role]
          regex: ;fr_rank_finding_info;waiting
      {{- end }}
{{- end }}
