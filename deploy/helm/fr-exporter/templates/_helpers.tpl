{{- define "fr-exporter.fullname" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "fr-exporter.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fr-exporter.labels" -}}
{{ include "fr-exporter.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* What all our containers share. */}}
{{- define "fr-exporter.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}

{{/* An exporter's flags as a list of variables. Takes "chart", and "settings" for this kind of exporter. */}}
{{- define "fr-exporter.serveEnv" -}}
{{- $values := .chart.Values }}
{{- $common := dict
  "FR_EXPORTER_WEB_LISTEN_ADDRESS" (printf "0.0.0.0:%d" (int $values.port))
  "FR_EXPORTER_STALL_AFTER" $values.stallAfter
  "FR_EXPORTER_LOG_FORMAT" "json" }}
{{- range $name, $value := mergeOverwrite $common .settings $values.env }}
- name: {{ $name }}
  value: {{ $value | quote }}
{{- end }}
{{- end }}

{{- define "fr-exporter.scrapeAnnotations" -}}
{{- if .Values.scrapeAnnotations -}}
prometheus.io/scrape: "true"
prometheus.io/port: {{ int .Values.port | quote }}
{{- else -}}
{}
{{- end }}
{{- end }}

{{/* Any value as a CEL literal. Kubernetes wants one type throughout a list or map, so everything is dyn. */}}
{{- define "fr-exporter.cel" -}}
{{- $parts := list }}
{{- if kindIs "map" . }}
  {{- range $key, $value := . }}
    {{- $parts = append $parts (printf "%s: %s" (toJson $key) (include "fr-exporter.cel" $value)) }}
  {{- end }}
  {{- printf "dyn({%s})" (join ", " $parts) }}
{{- else if kindIs "slice" . }}
  {{- range . }}
    {{- $parts = append $parts (include "fr-exporter.cel" .) }}
  {{- end }}
  {{- printf "dyn([%s])" (join ", " $parts) }}
{{- else }}
  {{- printf "dyn(%s)" (toJson .) }}
{{- end }}
{{- end }}

{{/* MutatingAdmissionPolicy is v1beta1 until the cluster serves v1. */}}
{{- define "fr-exporter.admissionApi" -}}
admissionregistration.k8s.io/{{ .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" | ternary "v1" "v1beta1" }}
{{- end }}
