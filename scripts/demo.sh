#!/usr/bin/env bash
# Starts a job manager and two task managers, runs the `clicks` example across both, and stops.
# Usage: scripts/demo.sh [FOLDER], where FOLDER holds the executables; without it they are built.
set -euo pipefail
cd "$(dirname "$0")/.."

[ $# -gt 0 ] || cargo build --workspace --locked --bin millrace --bin clicks
bin=${1:-${CARGO_TARGET_DIR:-target}/debug}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The demo has a token of its own, and leaves nothing in the user's folders.
MILLRACE_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
export MILLRACE_TOKEN

mkfifo "$work/ready"
MILLRACE_LOG=error "$bin/millrace" cluster --taskmanagers 2 --slots 1 \
  --listen 127.0.0.1:0 --data-dir "$work/data" >"$work/ready" &
cluster=$!
trap 'kill "$cluster"; wait "$cluster"; rm -rf "$work"' EXIT

read -r ready <"$work/ready"
echo "${ready% Ctrl-C*}"
MILLRACE_CLUSTER=$(grep -o 'http://[^ ]*' <<<"$ready")
export MILLRACE_CLUSTER

"$bin/millrace" submit "$bin/clicks" -p 2
"$bin/millrace" list
