{{- if .Values.standalone.enabled }}
{{- $standalone := .Values.standalone }}
{{- if not $standalone.dumpVolume }}{{ fail "standalone.dumpVolume must name the volume that holds the dumps" }}{{ end }}
{{- /* Dumps outlive this pod, so it has nothing to linger for. */}}
{{- $settings := dict "FR_EXPORTER_DUMP_DIR" "/dumps" "FR_EXPORTER_LINGER" "0" }}
{{- if .Values.webConfigSecret }}{{ $_ := set $settings "FR_EXPORTER_WEB_CONFIG_FILE" "/fr-exporter/web/web.yml" }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "fr-exporter.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "fr-exporter.labels" . | nindent 4 }}
spec:
  # Never two at once: each would export every rank.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "fr-exporter.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "fr-exporter.labels" . | nindent 8 }}
        app: fr-exporter
        fr-exporter/mode: standalone
      annotations: {{- include "fr-exporter.scrapeAnnotations" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # A Service named fr-exporter would set FR_EXPORTER_* variables.
      enableServiceLinks: false
      securityContext: {{- toYaml $standalone.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{- concat $standalone.imagePullSecrets (include "fr-exporter.pullSecrets" . | fromJsonArray) | default list | uniq | toYaml | nindent 8 }}
      nodeSelector: {{- toYaml $standalone.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml $standalone.tolerations | nindent 8 }}
      containers:
        - name: fr-exporter
          {{- include "fr-exporter.container" . | nindent 10 }}
          env:
            {{- include "fr-exporter.passwordEnv" . | nindent 12 }}
            {{- include "fr-exporter.serveEnv" (dict "chart" . "settings" $settings) | trim | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ int .Values.port }}}
          {{- include "fr-exporter.probes" .Values.webConfigSecret | nindent 10 }}
          resources: {{- toYaml $standalone.resources | nindent 12 }}
          volumeMounts:
            - {name: dumps, mountPath: /dumps, subPath: {{ quote $standalone.subPath }}, readOnly: true}
            {{- if .Values.webConfigSecret }}
            - {name: web, mountPath: /fr-exporter/web, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.webConfigSecret }}
        - {name: web, secret: {secretName: {{ quote . }}}}
        {{- end }}
        - name: dumps
          {{- toYaml $standalone.dumpVolume | nindent 10 }}
{{- end }}
