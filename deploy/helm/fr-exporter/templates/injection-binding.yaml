{{- if .Values.injection.enabled }}
apiVersion: {{ include "fr-exporter.admissionApi" . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ include "fr-exporter.fullname" . }}
  labels: {{- include "fr-exporter.labels" . | nindent 4 }}
spec:
  policyName: {{ include "fr-exporter.fullname" . }}
{{- end }}
