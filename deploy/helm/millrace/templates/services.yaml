{{- $name := include "millrace.name" . }}
{{- $component := list . "jobmanager" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels:
    {{- include "millrace.labels" $component | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "millrace.selector" $component | nindent 4 }}
  ports:
    - {name: api, port: 8081, targetPort: api}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-members
  labels:
    {{- include "millrace.labels" $component | nindent 4 }}
spec:
  clusterIP: None
  # Members must find each other before any of them can be ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "millrace.selector" $component | nindent 4 }}
  ports:
    - {name: api, port: 8081, targetPort: api}
