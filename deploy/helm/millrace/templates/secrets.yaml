{{- /* What an earlier revision generated is looked up, and so survives upgrades. */}}
{{- $name := include "millrace.name" . }}
{{- if not .Values.token.existingSecret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "millrace.tokenSecret" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "millrace.tokenSecret" . }}
  labels:
    {{- include "millrace.labels" (list . "cluster") | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $earlier }}
{{- end }}
{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ include "millrace.tlsSecret" . }}
  labels:
    {{- include "millrace.labels" (list . "cluster") | nindent 4 }}
data:
  {{- with lookup "v1" "Secret" .Release.Namespace (include "millrace.tlsSecret" .) }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- $service := printf "%s.%s" $name .Release.Namespace }}
  {{- $hosts := list "millrace.internal" "localhost" $name $service (printf "%s.svc" $service) }}
  {{- $authority := genCA "Millrace cluster authority" 3650 }}
  {{- $server := genSignedCert "millrace.internal" (list "127.0.0.1") (concat $hosts .Values.tls.hosts) 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $server.Cert }}
  tls.key: {{ b64enc $server.Key }}
  {{- end }}
{{- end }}
