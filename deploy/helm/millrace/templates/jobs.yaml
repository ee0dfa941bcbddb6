{{- /* A hook runs `millrace apply` for each job, which does nothing unless the job has changed. */}}
{{- $component := list . "apply" }}
{{- range $job, $values := .Values.jobs }}
{{- $name := printf "%s-apply-%s" (include "millrace.name" $) $job }}
{{- if gt (len $name) 63 }}
{{- $name = printf "%s-%s" (trunc 56 $name | trimSuffix "-") (sha256sum $name | trunc 6) }}
{{- end }}
{{- $file := ternary "/etc/millrace/script/job.sql" ($values.executable | default (printf "/jobs/%s" $job)) (not (empty $values.sql)) }}
{{- $args := list "apply" $job $file }}
{{- with $values.parallelism }}{{ $args = append $args (printf "--parallelism=%d" (int .)) }}{{ end }}
{{- with $values.maxParallelism }}{{ $args = append $args (printf "--max-parallelism=%d" (int .)) }}{{ end }}
{{- with $values.fromSavepoint }}{{ $args = append $args (printf "--from-savepoint=%s" .) }}{{ end }}
{{- range $values.dropState }}{{ $args = append $args (printf "--drop-state=%s" .) }}{{ end }}
{{- range $setting, $value := $values.settings }}{{ $args = append $args (printf "-D%s=%s" $setting $value) }}{{ end }}
{{- with $values.args }}{{ $args = concat $args (list "--") . }}{{ end }}
{{- if $values.sql }}
---
# A script may hold passwords.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels:
    {{- include "millrace.labels" $component | nindent 4 }}
data:
  job.sql: {{ b64enc $values.sql | quote }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels:
    {{- include "millrace.labels" $component | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 2
  podFailurePolicy:
    rules:
      # The job failed or was refused, and would be again.
      - action: FailJob
        onExitCodes: {operator: In, values: [1, 2]}
  template:
    metadata:
      {{- include "millrace.podMetadata" $component | nindent 6 }}
    spec:
      {{- include "millrace.pod" $ | nindent 6 }}
      restartPolicy: Never
      nodeSelector: {{ toJson $.Values.taskManager.nodeSelector }}
      tolerations: {{ toJson $.Values.taskManager.tolerations }}
      containers:
        - name: apply
          image: {{ $values.image | default (include "millrace.image" $) | quote }}
          {{- include "millrace.container" $ | nindent 10 }}
          command: [millrace]
          args: {{ toJson $args }}
          env:
            {{- include "millrace.env" $ | nindent 12 }}
          resources: {{ toJson $.Values.jobManager.resources }}
          volumeMounts:
            {{- include "millrace.volumeMounts" $ | nindent 12 }}
            {{- if $values.sql }}
            - {name: script, mountPath: /etc/millrace/script, readOnly: true}
            {{- end }}
      volumes:
        {{- include "millrace.volumes" $ | nindent 8 }}
        {{- if $values.sql }}
        - name: script
          secret: {secretName: {{ $name }}}
        {{- end }}
{{- end }}
