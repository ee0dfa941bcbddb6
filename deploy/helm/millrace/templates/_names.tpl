{{/* Short enough for the suffixes that this chart and Kubernetes add. */}}
{{- define "millrace.name" -}}
{{- $name := ternary .Release.Name (printf "%s-millrace" .Release.Name) (contains "millrace" .Release.Name) -}}
{{- if gt (len $name) 40 -}}
{{- printf "%s-%s" (trunc 33 $name | trimSuffix "-") (sha256sum $name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end }}

{{/* Takes a list of the root context and a component. */}}
{{- define "millrace.selector" -}}
app.kubernetes.io/name: millrace
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The same. */}}
{{- define "millrace.labels" -}}
{{ include "millrace.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "millrace.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "millrace.tokenSecret" -}}
{{ .Values.token.existingSecret | default (printf "%s-token" (include "millrace.name" .)) }}
{{- end }}

{{- define "millrace.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "millrace.name" .)) }}
{{- end }}

{{- define "millrace.scheme" -}}
{{ ternary "https" "http" .Values.tls.enabled }}
{{- end }}

{{/* Takes a list of the root context and a job manager's pod name. */}}
{{- define "millrace.memberUrl" -}}
{{- $root := first . -}}
{{ include "millrace.scheme" $root }}://{{ last . }}.{{ include "millrace.name" $root }}-members.{{ $root.Release.Namespace }}.svc:8081
{{- end }}

{{- define "millrace.memberUrls" -}}
{{- $urls := list -}}
{{- range $index := until (int .Values.jobManager.replicas) -}}
{{- $pod := printf "%s-jobmanager-%d" (include "millrace.name" $) $index -}}
{{- $urls = append $urls (include "millrace.memberUrl" (list $ $pod)) -}}
{{- end -}}
{{ join "," $urls }}
{{- end }}

{{/* Empty if checkpoints are in S3. */}}
{{- define "millrace.sharedClaim" -}}
{{- if .Values.checkpoints.volume.storageClass -}}
{{ include "millrace.name" . }}-shared
{{- else -}}
{{ .Values.checkpoints.volume.existingClaim }}
{{- end -}}
{{- end }}
