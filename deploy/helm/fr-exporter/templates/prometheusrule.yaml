{{- if .Values.prometheusRule.enabled }}
{{- $text := .Files.Get "files/rules.yml" }}
{{- range $name, $value := .Values.prometheusRule.thresholds }}
  {{- $text = regexReplaceAllLiteral (printf `(?m)\S+ # threshold: %s$` $name) $text (toString $value) }}
{{- end }}
{{- $groups := (fromYaml $text).groups | required "files/rules.yml is missing; it is a link to deploy/prometheus/rules.yml" }}
{{- range $groups }}
  {{- if eq .name "fr-exporter.verdict" }}
    {{- $_ := set . "interval" $.Values.prometheusRule.interval }}
  {{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "fr-exporter.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (dict) .Values.prometheusRule.labels (include "fr-exporter.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
