{{- range include "fr-exporter.hubs" . | fromJsonArray }}
{{- if include "fr-exporter.hubHasClaim" (dict "chart" $ "name" .name) }}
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
