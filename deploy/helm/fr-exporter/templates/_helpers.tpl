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

{{/* Not empty where the cluster assigns user ids, and refuses a pod that names its own. */}}
{{- define "fr-exporter.openshift" -}}
{{- if kindIs "bool" .Values.openshift | ternary .Values.openshift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end }}
{{- end }}

{{/* Takes "chart", and a pod's or a container's security "context". */}}
{{- define "fr-exporter.securityContext" -}}
{{- include "fr-exporter.openshift" .chart | empty | ternary .context (omit .context "runAsUser" "runAsGroup" "fsGroup") | toYaml }}
{{- end }}

{{/* What all our containers share. */}}
{{- define "fr-exporter.container" -}}
{{- $image := .Values.image -}}
image: {{ printf "%s:%s%s" $image.repository ($image.tag | default .Chart.AppVersion) ($image.digest | empty | ternary "" (print "@" $image.digest)) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext: {{- include "fr-exporter.securityContext" (dict "chart" . "context" .Values.securityContext) | nindent 2 }}
{{- end }}

{{- define "fr-exporter.pullSecrets" -}}
{{- $secrets := list }}
{{- range .Values.image.pullSecrets }}{{ $secrets = append $secrets (dict "name" .) }}{{ end }}
{{- toJson $secrets }}
{{- end }}

{{/*
An exporter's flags as a list of variables. Takes "chart", "settings" for this kind of exporter, and optionally the
user's "env" for this kind. An address with no host listens on IPv4 and IPv6.
*/}}
{{- define "fr-exporter.serveEnv" -}}
{{- $values := .chart.Values }}
{{- $thresholds := $values.prometheusRule.thresholds }}
{{- $common := dict
  "FR_EXPORTER_WEB_LISTEN_ADDRESS" (printf ":%d" (int $values.port))
  "FR_EXPORTER_STALL_AFTER" $values.stallAfter
  "FR_EXPORTER_PAGE_AFTER" $thresholds.pageAfterSeconds
  "FR_EXPORTER_PAGE_AT_TIMEOUT_FRACTION" $thresholds.pageAtTimeoutFraction
  "FR_EXPORTER_PAGE_SLOW_AFTER" $thresholds.pageSlowAfterSeconds
  "FR_EXPORTER_DUMP_MAX_AGE" $thresholds.dumpMaxAgeSeconds
  "FR_EXPORTER_LOG_FORMAT" "json" }}
{{- range $name, $value := mergeOverwrite $common .settings $values.env (.env | default dict) }}
- name: {{ $name }}
  value: {{ $value | quote }}
{{- end }}
{{- end }}

{{/* For an exporter with a pod of its own. Takes its web configuration's Secret, whose TLS may shut the kubelet out. */}}
{{- define "fr-exporter.probes" -}}
livenessProbe:
  {{ empty . | ternary "httpGet: {path: /healthz, port: http}" "tcpSocket: {port: http}" }}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  {{ empty . | ternary "httpGet: {path: /readyz, port: http}" "tcpSocket: {port: http}" }}
  timeoutSeconds: 5
{{- end }}

{{/* The fields of a PodMonitor's endpoint that get Prometheus past a web configuration. */}}
{{- define "fr-exporter.scrapeAccess" -}}
scheme: {{ .scheme | default "http" }}
{{- range $key, $value := pick . "tlsConfig" "basicAuth" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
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

{{/*
MutatingAdmissionPolicy is v1beta1 in Kubernetes 1.34 and 1.35, and v1 from 1.36. Helm knows the kinds that are served,
such as Deployment, only when it has asked a cluster; `helm template` has nothing but the version to go by.
*/}}
{{- define "fr-exporter.admissionApi" -}}
{{- $served := .Capabilities.APIVersions }}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- $instead := "Otherwise leave injection off, and put the sidecar in the job's manifest." }}
{{- if $served.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1
{{- else if $served.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- else if semverCompare "<1.34.0-0" $version }}
{{- fail (printf "injection.enabled needs MutatingAdmissionPolicy, which Kubernetes %s lacks. Upgrade to 1.36, or give `helm template` your cluster's --kube-version. %s" $version $instead) }}
{{- else if $served.Has "apps/v1/Deployment" }}
{{- fail (printf "injection.enabled needs MutatingAdmissionPolicy, which this cluster does not serve. Before Kubernetes 1.36, give the API server --feature-gates=MutatingAdmissionPolicy=true and --runtime-config=admissionregistration.k8s.io/v1beta1=true. %s" $instead) }}
{{- else -}}
admissionregistration.k8s.io/{{ semverCompare "<1.36.0-0" $version | ternary "v1beta1" "v1" }}
{{- end }}
{{- end }}
