{{/* The name of the Secret with the password. Empty where access is open, or another release has the password. */}}
{{- define "fr-exporter.passwordSecret" -}}
{{- $values := .Values }}
{{- if and $values.access.enabled (or (include "fr-exporter.hubs" . | fromJsonArray) $values.injection.enabled $values.standalone.enabled) }}
  {{- $values.access.secret | default (printf "%s-password" (include "fr-exporter.fullname" .)) }}
{{- end }}
{{- end }}

{{/* The password in that Secret. At the first install it is drawn, and kept in the values for the other templates. */}}
{{- define "fr-exporter.password" -}}
{{- $access := .Values.access }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (include "fr-exporter.passwordSecret" .) | dig "data" "password" "" }}
{{- if $stored }}
  {{- b64dec $stored | trim }}
{{- else if $access.secret }}
  {{- fail (printf "Helm cannot read `password` in the Secret %s. Create it, or set access.publicKey from `fr-exporter print public-key`." $access.secret) }}
{{- else }}
  {{- if not $access.drawn }}{{ $_ := set $access "drawn" (randAlphaNum 32) }}{{ end }}
  {{- $access.drawn }}
{{- end }}
{{- end }}

{{/*
The password's Ed25519 public key, as fr_exporter/view/keys.py derives it. Helm gives a public key only inside a
certificate, so this wraps the seed as PKCS #8, signs a certificate, and takes the 32 bytes after the key's DER prefix.
*/}}
{{- define "fr-exporter.publicKey" -}}
{{- if and .Values.access.enabled .Values.access.publicKey }}
  {{- .Values.access.publicKey }}
{{- else if include "fr-exporter.passwordSecret" . }}
  {{- $seed := include "fr-exporter.password" . | sha256sum | trunc 32 }}
  {{- $pem := print (b64dec "MC4CAQAwBQYDK2VwBCIEIA==") $seed | b64enc | printf "-----BEGIN PRIVATE KEY-----\n%s\n-----END PRIVATE KEY-----\n" }}
  {{- $certificate := regexReplaceAll "-----[A-Z ]+-----|\\s" (genSelfSignedCertWithKey "key" nil nil 1 $pem).Cert "" | b64dec }}
  {{- index (splitList (b64dec "MCowBQYDK2VwAyEA") $certificate) 1 | substr 0 32 | b64enc }}
{{- end }}
{{- end }}

{{/* For an exporter in the release's own namespace. */}}
{{- define "fr-exporter.passwordEnv" -}}
{{- with include "fr-exporter.passwordSecret" . -}}
- name: FR_EXPORTER_WEB_PASSWORD
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}
{{- end }}
{{- end }}
