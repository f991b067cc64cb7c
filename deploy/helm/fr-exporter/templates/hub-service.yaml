{{- range include "fr-exporter.hubs" . | fromJsonArray }}
---
apiVersion: v1
kind: Service
metadata: {{- include "fr-exporter.metadata" (dict "chart" $ "name" .name) | nindent 2 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "fr-exporter.hubLabels" $ | nindent 4 }}
    fr-exporter/hub: {{ .name }}
  ports:
    - {name: http, port: {{ int $.Values.port }}, targetPort: http}
{{- end }}
