{{- if .Values.networkPolicy.enabled }}
{{- $name := include "fr-exporter.fullname" . }}
{{- $ports := list (dict "protocol" "TCP" "port" (int .Values.port)) }}
{{- /* A peer with only a podSelector means the policy's own namespace, and ours is meant in all of them. */}}
{{- $here := dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" .Release.Namespace)) }}
{{- $peers := list }}
{{- range .Values.networkPolicy.from }}
  {{- $peers = append $peers (or (hasKey . "namespaceSelector") (hasKey . "ipBlock") | ternary . (merge (dict) $here .)) }}
{{- end }}
{{- $hubs := dict "podSelector" (dict "matchLabels" (include "fr-exporter.hubLabels" . | fromYaml)) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "fr-exporter.metadata" (dict "chart" . "name" (print $name "-hub")) | nindent 2 }}
spec:
  {{- toYaml $hubs | nindent 2 }}
  policyTypes: [Ingress]
  ingress: {{- list (dict "from" $peers "ports" $ports) | toYaml | nindent 4 }}
{{- range .Values.networkPolicy.isolatedNamespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "fr-exporter.metadata" (dict "chart" $ "name" (print $name "-sidecars") "namespace" .) | nindent 2 }}
spec:
  podSelector:
    matchExpressions:
      - {key: fr-exporter/mode, operator: Exists}
  policyTypes: [Ingress]
  ingress: {{- list (dict "from" (append $peers (merge (dict) $here $hubs)) "ports" $ports) | toYaml | nindent 4 }}
{{- end }}
{{- end }}
