{{- /* Refuses values with which a lost pod would take state along, or the cluster would break. */}}
{{- $checkpoints := .Values.checkpoints }}
{{- $places := compact (list $checkpoints.url $checkpoints.volume.storageClass $checkpoints.volume.existingClaim) }}
{{- if ne (len $places) 1 }}
{{- fail "Checkpoints must outlive any pod. Set exactly one of checkpoints.url (s3://BUCKET/PREFIX), checkpoints.volume.storageClass and checkpoints.volume.existingClaim" }}
{{- end }}
{{- if and $checkpoints.url (not (hasPrefix "s3://" $checkpoints.url)) }}
{{- fail "checkpoints.url must start with s3://, since a folder in a pod is lost with it. For a shared volume, set checkpoints.volume instead" }}
{{- end }}

{{- if not (dig "limits" "memory" "" (.Values.taskManager.resources | default dict)) }}
{{- fail "Set taskManager.resources.limits.memory: the workers' memory budget is taken from it" }}
{{- end }}

{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-jobmanager" (include "millrace.name" .)) }}
{{- $members := index .metadata.annotations "millrace/members" }}
{{- if ne $members (toString $.Values.jobManager.replicas) }}
{{- fail (printf "jobManager.replicas must stay %s. For another size, install a new release and move the jobs there by savepoints" $members) }}
{{- end }}
{{- $claim := index .metadata.annotations "millrace/shared-claim" }}
{{- if and $claim (ne $claim (include "millrace.sharedClaim" $)) }}
{{- fail (printf "checkpoints.volume must stay the claim %s, which holds the jobs' state. For another place, install a new release and move the jobs there by savepoints" $claim) }}
{{- end }}
{{- end }}

{{- range $name, $job := .Values.jobs }}
{{- if eq (empty $job.sql) (empty $job.image) }}
{{- fail (printf "jobs.%s needs either `image` or `sql`" $name) }}
{{- end }}
{{- range $setting, $_ := $job.settings }}
{{- if has $setting (list "execution.checkpointing.dir" "state.checkpoints.dir") }}
{{- fail (printf "jobs.%s cannot set %s: its checkpoints go where `checkpoints` says" $name $setting) }}
{{- end }}
{{- end }}
{{- end }}
