{{- if .Values.prometheusRule.enabled }}
{{- $groups := (.Files.Get "files/rules.yml" | fromYaml).groups }}
{{- $settings := .Values.prometheusRule }}
{{- /* A page is read back from the last evaluations of a recording rule, so the hold must cover a few of those. */}}
{{- $thresholds := merge (dict "pageHoldSeconds" (max 60 (float64 $settings.thresholds.pageHoldSeconds))) $settings.thresholds }}
{{- $hubs := include "fr-exporter.hubs" . | fromJsonArray }}

{{- $severity := list }}
{{- range $label := list "kind" "cause" }}
  {{- range $name, $level := $settings.severity }}
    {{- $severity = append $severity (printf "if eq $labels.%s %q }}%s{{ else" $label $name $level) }}
  {{- end }}
{{- end }}
{{- /* A hub that has never started has no series to miss, so each is named. Only our own monitor gives the label. */}}
{{- $down := list }}
{{- range .Values.podMonitor.enabled | ternary $hubs list }}
  {{- $down = append $down (printf "label_replace(absent(up{hub=%q} == 1), \"hub\", %q, \"\", \"\")" .name .name) }}
{{- end }}

{{- $unknown := $settings.disabled }}
{{- range $group := $groups }}
  {{- if has .name (list "fr-exporter.verdict" "fr-exporter.hangs") }}{{ $_ := set . "interval" $settings.interval }}{{ end }}
  {{- $kept := list }}
  {{- range $rule := .rules }}
    {{- range $field, $text := pick . "expr" "for" }}
      {{- $_ := set $rule $field (tpl $text (dict "thresholds" $thresholds "Template" $.Template)) }}
    {{- end }}
    {{- with .alert }}
      {{- $unknown = without $unknown . }}
      {{- if eq . "CollectiveDesync" }}
        {{- $_ := set $rule.labels "severity" (empty $severity | ternary "critical" (printf "{{ %s }}critical{{ end }}" (join " " $severity))) }}
      {{- else if and (eq . "HubDown") $down }}
        {{- $_ := set $rule "expr" (join "\nor " $down) }}
      {{- end }}
      {{- $_ := set $rule "labels" (merge $rule.labels $settings.alertLabels) }}
      {{- if $settings.runbookUrl }}
        {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" $settings.runbookUrl (lower .)) }}
      {{- else if and $hubs (not $rule.annotations.runbook_url) }}
        {{- $_ := set $rule.annotations "runbook_url" (printf "%s/runbook#%s" (first $hubs).url (lower .)) }}
      {{- end }}
    {{- end }}
    {{- if not (has (.alert | default "") $settings.disabled) }}{{ $kept = append $kept . }}{{ end }}
  {{- end }}
  {{- $_ := set $group "rules" $kept }}
{{- end }}
{{- with $unknown }}{{ fail (printf "prometheusRule.disabled: there is no alert named %s" (join " or " .)) }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "fr-exporter.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (dict) .Values.prometheusRule.labels (include "fr-exporter.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
