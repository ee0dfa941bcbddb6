apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "millrace.name" . }}
  labels:
    {{- include "millrace.labels" (list . "cluster") | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- $volume := .Values.checkpoints.volume }}
{{- if $volume.storageClass }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "millrace.sharedClaim" . }}
  labels:
    {{- include "millrace.labels" (list . "cluster") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  storageClassName: {{ quote $volume.storageClass }}
  accessModes: [{{ $volume.accessMode }}]
  resources:
    requests: {storage: {{ $volume.size }}}
{{- end }}
