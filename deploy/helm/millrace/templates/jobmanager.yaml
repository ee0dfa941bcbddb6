{{- $name := include "millrace.name" . }}
{{- $component := list . "jobmanager" }}
{{- $values := .Values.jobManager }}
{{- $scheme := include "millrace.scheme" . | upper }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-jobmanager
  labels:
    {{- include "millrace.labels" $component | nindent 4 }}
  annotations:
    millrace/members: {{ quote $values.replicas }}
    millrace/shared-claim: {{ include "millrace.sharedClaim" . | quote }}
spec:
  replicas: {{ $values.replicas }}
  serviceName: {{ $name }}-members
  # A new group forms only once all of its members are up.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "millrace.selector" $component | nindent 6 }}
  template:
    metadata:
      {{- include "millrace.podMetadata" $component | nindent 6 }}
    spec:
      {{- include "millrace.pod" . | nindent 6 }}
      {{- include "millrace.spread" $component | nindent 6 }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      containers:
        - name: jobmanager
          image: {{ include "millrace.image" . | quote }}
          {{- include "millrace.container" . | nindent 10 }}
          args:
            - jobmanager
            - --listen=0.0.0.0:8081
            - --advertise={{ include "millrace.memberUrl" (list . "$(POD_NAME)") }}
            - --peers={{ include "millrace.memberUrls" . }}
            - --data-dir=/var/lib/millrace/data
            - {{ printf "--checkpoint-dir=%s" (.Values.checkpoints.url | default "/shared/checkpoints") | quote }}
            {{- range $values.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- include "millrace.env" . | nindent 12 }}
          ports:
            - {name: api, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/millrace}
            {{- include "millrace.volumeMounts" . | nindent 12 }}
      volumes:
        {{- include "millrace.volumes" . | nindent 8 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storage.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $values.storage.size }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-jobmanager
  labels:
    {{- include "millrace.labels" $component | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "millrace.selector" $component | nindent 6 }}
