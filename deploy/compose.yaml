# A cluster on one host, with its dashboard at http://127.0.0.1:8081:
#
#   export MILLRACE_TOKEN=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up --build --scale taskmanager=3
name: millrace

x-server: &server
  image: millrace:0.1.0
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  MILLRACE_TOKEN: ${MILLRACE_TOKEN:?set it to a long random text}
  MILLRACE_CLUSTER: http://jobmanager:8081

services:
  jobmanager:
    <<: *server
    build: {context: .., dockerfile: deploy/Dockerfile}
    command:
      - jobmanager
      - --listen=0.0.0.0:8081
      - --data-dir=/var/lib/millrace
      - --checkpoint-dir=/shared/checkpoints
    environment: *environment
    ports: ["127.0.0.1:8081:8081"]
    volumes: ["jobmanager:/var/lib/millrace", "shared:/shared"]

  taskmanager:
    <<: *server
    pull_policy: never
    depends_on: [jobmanager]
    command: [taskmanager, --slots=2, --data-dir=/var/lib/millrace]
    mem_limit: &memory 2g
    environment:
      <<: *environment
      MILLRACE_TASKMANAGER_MEMORY: *memory
    volumes: ["shared:/shared"]
    stop_grace_period: 30s
    deploy: {replicas: 2}

volumes:
  jobmanager:
  shared:
