{{- if .Values.hub.persistence.enabled }}
{{- range include "fr-exporter.hubs" . | fromJsonArray }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "fr-exporter.metadata" (dict "chart" $ "name" .name) | nindent 2 }}
  annotations:
    # The history of incidents cannot be fetched again.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $.Values.hub.persistence.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ toJson $.Values.hub.persistence.size }}
{{- end }}
{{- end }}
