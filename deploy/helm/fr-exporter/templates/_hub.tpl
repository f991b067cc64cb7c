{{/* The release's hubs as a JSON list, each with its name, namespaces, selector and url. */}}
{{- define "fr-exporter.hubs" -}}
{{- $values := .Values }}
{{- $enabled := $values.hub.enabled }}
{{- if not (kindIs "bool" $enabled) }}
  {{- $clusterWide := or $values.podMonitor.enabled $values.prometheusRule.enabled $values.dashboards.enabled $values.injection.enabled }}
  {{- $metricsOnly := has (get $values.env "FR_EXPORTER_WEB_METRICS_ONLY" | lower) (list "1" "true" "yes" "on") }}
  {{- $enabled = and $clusterWide (not $metricsOnly) }}
{{- end }}
{{- $hubs := list }}
{{- if $enabled }}
  {{- range $shard, $own := $values.hub.shards | default (dict "" $values.hub) }}
    {{- $name := printf "%s-hub-%s" (include "fr-exporter.fullname" $ | trunc 42 | trimSuffix "-") $shard | trimSuffix "-" }}
    {{- $service := printf "%s://%s.%s.svc:%d" ($values.hub.monitor.scheme | default "http") $name $.Release.Namespace (int $values.port) }}
    {{- $hubs = append $hubs (dict
      "name" $name
      "namespaces" ($own.namespaces | default $values.hub.namespaces)
      "selector" (list "fr-exporter/mode" "fr-exporter/mode notin (hub,standalone)" ($own.selector | default $values.hub.selector) | compact | join ",")
      "url" ($own.externalUrl | default $service | trimSuffix "/")) }}
  {{- end }}
{{- end }}
{{- toJson $hubs }}
{{- end }}

{{/*
Not empty where the hub keeps its incidents on a claim. Takes "chart" and the hub's "name". By default that is wherever
a claim can be bound, and a hub that has one keeps it. `lookup` finds nothing under `helm template`.
*/}}
{{- define "fr-exporter.hubHasClaim" -}}
{{- $persistence := .chart.Values.hub.persistence }}
{{- if kindIs "bool" $persistence.enabled }}
  {{- if $persistence.enabled }}true{{ end }}
{{- else if or $persistence.storageClassName (lookup "v1" "PersistentVolumeClaim" .chart.Release.Namespace .name) }}true
{{- else }}
  {{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
    {{- if eq (dig "metadata" "annotations" "storageclass.kubernetes.io/is-default-class" "" .) "true" }}true{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Its own `name`, or the standalone exporter's Deployment would select a hub's pod too. Takes the chart. */}}
{{- define "fr-exporter.hubLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}-hub
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes "chart" and "name". */}}
{{- define "fr-exporter.metadata" -}}
name: {{ .name }}
namespace: {{ .namespace | default .chart.Release.Namespace }}
labels: {{- include "fr-exporter.labels" .chart | nindent 2 }}
{{- end }}
