{{- if and (include "fr-exporter.passwordSecret" .) (not .Values.access.secret) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "fr-exporter.metadata" (dict "chart" . "name" (include "fr-exporter.passwordSecret" .)) | nindent 2 }}
  annotations:
    # Running sidecars know only this password, and outlive the release.
    helm.sh/resource-policy: keep
data:
  password: {{ include "fr-exporter.password" . | b64enc }}
{{- end }}
