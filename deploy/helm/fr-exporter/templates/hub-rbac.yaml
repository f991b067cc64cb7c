{{- range $hub := include "fr-exporter.hubs" . | fromJsonArray }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "fr-exporter.metadata" (dict "chart" $ "name" $hub.name) | nindent 2 }}
{{- /* These live outside the release's namespace, where another release may have the same name. */}}
{{- $name := printf "%s:%s" $.Release.Namespace $hub.name }}
{{- range $namespace := $hub.namespaces | default (list "") }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := include "fr-exporter.metadata" (dict "chart" $ "name" $name "namespace" $namespace) | fromYaml }}
{{- if not $namespace }}{{ $_ := unset $metadata "namespace" }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $hub.name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
