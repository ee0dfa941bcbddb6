{{- $name := printf "%s-taskmanager" (include "millrace.name" .) }}
{{- $component := list . "taskmanager" }}
{{- $values := .Values.taskManager }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels:
    {{- include "millrace.labels" $component | nindent 4 }}
spec:
  {{- if not $values.autoscaling.enabled }}
  {{- $current := dig "spec" "replicas" 2 (lookup "apps/v1" "Deployment" .Release.Namespace $name) }}
  replicas: {{ kindIs "invalid" $values.replicas | ternary $current $values.replicas }}
  {{- end }}
  strategy:
    # A pod ends only once there is another to take its work.
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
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
      terminationGracePeriodSeconds: {{ add $values.drainSeconds 5 }}
      containers:
        - name: taskmanager
          image: {{ include "millrace.image" . | quote }}
          {{- include "millrace.container" . | nindent 10 }}
          args:
            - taskmanager
            - --slots={{ $values.slots }}
            - --memory=$(MEMORY_LIMIT)
            - --advertise=$(POD_IP)
            - --data-dir=/var/lib/millrace/data
            - --health-listen=0.0.0.0:8082
            - --drain-timeout={{ $values.drainSeconds }}s
            {{- range $values.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- include "millrace.env" . | nindent 12 }}
          ports:
            - {name: health, containerPort: 8082}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/millrace}
            {{- include "millrace.volumeMounts" . | nindent 12 }}
      volumes:
        - {{ merge (dict "name" "data") ($values.volume | default (dict "emptyDir" dict)) | toJson }}
        {{- include "millrace.volumes" . | nindent 8 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels:
    {{- include "millrace.labels" $component | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "millrace.selector" $component | nindent 6 }}
{{- if $values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels:
    {{- include "millrace.labels" $component | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ $values.autoscaling.minReplicas }}
  maxReplicas: {{ $values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $values.autoscaling.targetCpuPercent }}}
  behavior:
    # Catching up after a rescale takes CPU, which must not call for the next one.
    scaleUp: {stabilizationWindowSeconds: 60}
{{- end }}
