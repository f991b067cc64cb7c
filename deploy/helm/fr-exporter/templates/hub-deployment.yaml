{{- $hub := .Values.hub }}
{{- range include "fr-exporter.hubs" . | fromJsonArray }}
{{- /* A source for each namespace, so that one that refuses the hub hides no other. */}}
{{- $sources := list }}
{{- $selector := .selector }}
{{- range .namespaces | default (list "") }}
  {{- $sources = append $sources (printf "k8s:%s:%d" (list $selector . | compact | join "@") (int $.Values.port)) }}
{{- end }}
{{- $settings := dict "FR_EXPORTER_SIDECARS" (join "," $sources) "FR_EXPORTER_STATE_DIR" "/fr-exporter/state" "FR_EXPORTER_LINGER" "0" }}
{{- $_ := set $settings "FR_EXPORTER_WEB_EXTERNAL_URL" .url }}
{{- if $hub.webConfigSecret }}{{ $_ := set $settings "FR_EXPORTER_WEB_CONFIG_FILE" "/fr-exporter/web/web.yml" }}{{ end }}
{{- if $hub.sidecarsConfigSecret }}{{ $_ := set $settings "FR_EXPORTER_SIDECARS_CONFIG_FILE" "/fr-exporter/sidecars/client.yml" }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fr-exporter.metadata" (dict "chart" $ "name" .name) | nindent 2 }}
spec:
  # Never two at once: each would record every incident, and act on it. The sidecars' verdicts count while there is none.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "fr-exporter.hubLabels" $ | nindent 6 }}
      fr-exporter/hub: {{ .name }}
  template:
    metadata:
      labels:
        {{- include "fr-exporter.hubLabels" $ | nindent 8 }}
        app: fr-exporter
        fr-exporter/mode: hub
        fr-exporter/hub: {{ .name }}
      annotations: {{- include "fr-exporter.scrapeAnnotations" $ | fromYaml | merge (dict "fr-exporter/page-url" .url) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ .name }}
      # A Service named fr-exporter would set FR_EXPORTER_* variables.
      enableServiceLinks: false
      securityContext: {{- include "fr-exporter.securityContext" (dict "chart" $ "context" $hub.podSecurityContext) | nindent 8 }}
      imagePullSecrets: {{ include "fr-exporter.pullSecrets" $ }}
      priorityClassName: {{ quote $hub.priorityClassName }}
      nodeSelector: {{- toYaml $hub.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml $hub.tolerations | nindent 8 }}
      containers:
        - name: fr-exporter
          {{- include "fr-exporter.container" $ | nindent 10 }}
          env:
            {{- include "fr-exporter.passwordEnv" $ | nindent 12 }}
            {{- include "fr-exporter.serveEnv" (dict "chart" $ "settings" $settings "env" $hub.env) | trim | nindent 12 }}
          {{- with $hub.envSecrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ int $.Values.port }}}
          {{- include "fr-exporter.probes" $hub.webConfigSecret | nindent 10 }}
          resources: {{- toYaml $hub.resources | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /fr-exporter/state}
            {{- if $hub.webConfigSecret }}
            - {name: web, mountPath: /fr-exporter/web, readOnly: true}
            {{- end }}
            {{- if $hub.sidecarsConfigSecret }}
            - {name: sidecars, mountPath: /fr-exporter/sidecars, readOnly: true}
            {{- end }}
            {{- if $hub.scriptsConfigMap }}
            - {name: scripts, mountPath: /scripts, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          {{- if include "fr-exporter.hubHasClaim" (dict "chart" $ "name" .name) }}
          persistentVolumeClaim: {claimName: {{ .name }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with $hub.scriptsConfigMap }}
        - {name: scripts, configMap: {name: {{ quote . }}, defaultMode: 0555}}
        {{- end }}
        {{- with $hub.webConfigSecret }}
        - {name: web, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $hub.sidecarsConfigSecret }}
        - {name: sidecars, secret: {secretName: {{ quote . }}}}
        {{- end }}
{{- end }}
