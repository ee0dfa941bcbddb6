image:
  # Built from deploy/Dockerfile.
  repository: millrace
  # By default, the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Where checkpoints and savepoints go. Set exactly one of url, volume.storageClass and
# volume.existingClaim.
checkpoints:
  # s3://BUCKET/PREFIX. Credentials come from the AWS_* variables or the service account.
  url: ""
  # Mounted at /shared in every pod.
  volume:
    storageClass: ""
    existingClaim: ""
    size: 20Gi
    # ReadWriteOnce works only if all pods are on one node.
    accessMode: ReadWriteMany

token:
  # A secret with the key `token`. By default one is generated, and kept across upgrades.
  existingSecret: ""

tls:
  enabled: true
  # A secret with ca.crt, tls.crt and tls.key, for the DNS name millrace.internal. By default one
  # is generated, and kept across upgrades.
  existingSecret: ""
  # Further DNS names for the generated certificate. They count only when it is generated.
  hosts: []

jobManager:
  # 1, 3 or 5. It cannot be changed later.
  replicas: 3
  storage:
    # By default, the cluster's.
    storageClass: ""
    size: 10Gi
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  # Further flags for `millrace jobmanager`.
  args: []
  nodeSelector: {}
  tolerations: []

taskManager:
  # By default 2 at first, and then whatever the Deployment has been scaled to.
  replicas: null
  slots: 2
  # The workers share the memory limit, by their slots.
  resources:
    requests: {cpu: "1", memory: 4Gi}
    limits: {memory: 4Gi}
  # How long a pod that is told to end may take to hand its work over.
  drainSeconds: 60
  # For working state and cached executables, which may be lost. By default an emptyDir.
  volume: {}
  # Further flags for `millrace taskmanager`.
  args: []
  nodeSelector: {}
  tolerations: []
  # Only jobs with a maxParallelism make use of the slots that this adds.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    targetCpuPercent: 70

# By name. Each is submitted once, and upgraded through a savepoint when it changes.
jobs: {}
#  clicks:
#    image: registry.example.com/clicks:1.4.0   # from the Dockerfile that `millrace new` writes
#    executable: /jobs/clicks                   # by default, /jobs/NAME
#    args: [--input, s3://events/clicks]
#    parallelism: 2
#    maxParallelism: 16
#    settings: {execution.checkpointing.interval: 5 s}
#    fromSavepoint: s3://state/savepoints/old   # for the first start only
#    dropState: [per-user]
#  totals:
#    sql: |
#      CREATE TABLE …;
#      INSERT INTO …;

service:
  type: ClusterIP
  annotations: {}

serviceAccount:
  annotations: {}

# The rest is for every pod. Jobs inherit their task manager's variables and volumes.
env: []
envFrom: []
volumes: []
volumeMounts: []
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
