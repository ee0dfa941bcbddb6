{{/* What all pods have in common. */}}

{{- define "millrace.pod" -}}
serviceAccountName: {{ include "millrace.name" . }}
automountServiceAccountToken: false
{{- /* The links would be variables that start with MILLRACE_. */}}
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
{{- end }}

{{/* Takes a list of the root context and a component. */}}
{{- define "millrace.podMetadata" -}}
labels:
  {{- include "millrace.labels" . | nindent 2 }}
annotations: {{ toJson (first .).Values.podAnnotations }}
{{- end }}

{{/* The same. */}}
{{- define "millrace.spread" -}}
topologySpreadConstraints:
  {{- range $key := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ $key }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "millrace.selector" $ | nindent 8 }}
  {{- end }}
{{- end }}

{{- define "millrace.container" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
envFrom: {{ toJson .Values.envFrom }}
{{- end }}

{{/* With these, `millrace` finds the cluster from within any pod. */}}
{{- define "millrace.env" -}}
- name: MILLRACE_CLUSTER
  value: {{ include "millrace.memberUrls" . }}
- name: MILLRACE_TOKEN_FILE
  value: /etc/millrace/token/token
{{- if .Values.tls.enabled }}
- name: MILLRACE_TLS_DIR
  value: /etc/millrace/tls
{{- end }}
{{- range .Values.env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "millrace.volumeMounts" -}}
- {name: tmp, mountPath: /tmp}
- {name: token, mountPath: /etc/millrace/token, readOnly: true}
{{- if .Values.tls.enabled }}
- {name: tls, mountPath: /etc/millrace/tls, readOnly: true}
{{- end }}
{{- if include "millrace.sharedClaim" . }}
- {name: shared, mountPath: /shared}
{{- end }}
{{- range .Values.volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "millrace.volumes" -}}
- {name: tmp, emptyDir: {}}
- name: token
  secret: {secretName: {{ include "millrace.tokenSecret" . | quote }}}
{{- if .Values.tls.enabled }}
- name: tls
  secret: {secretName: {{ include "millrace.tlsSecret" . | quote }}}
{{- end }}
{{- with include "millrace.sharedClaim" . }}
- name: shared
  persistentVolumeClaim: {claimName: {{ quote . }}}
{{- end }}
{{- range .Values.volumes }}
- {{ toJson . }}
{{- end }}
{{- end }}
