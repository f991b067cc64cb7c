{{- if and .Values.podMonitor.enabled (include "fr-exporter.hubs" . | fromJsonArray) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "fr-exporter.fullname" . }}-hub
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (dict) .Values.podMonitor.labels (include "fr-exporter.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "fr-exporter.hubLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ .Values.podMonitor.interval }}
      {{- include "fr-exporter.scrapeAccess" .Values.hub.monitor | nindent 6 }}
      # A hub's series have the namespace and the pod of the job.
      honorLabels: true
      # The labels that the rules look for.
      relabelings:
        - {action: replace, targetLabel: app, replacement: fr-exporter}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_fr_exporter_hub], targetLabel: hub}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_annotation_fr_exporter_page_url], targetLabel: page_url}
      # Where the cluster overrides honorLabels, as OpenShift does, a culprit would be placed in the hub's own pod.
      metricRelabelings:
        - {action: replace, sourceLabels: [exported_pod], regex: (.+), targetLabel: pod}
{{- end }}
