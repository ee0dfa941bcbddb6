#!/usr/bin/env bash
# Installs `millrace` outside the checkout, from an archive and by `cargo install --git` from the last
# commit, and runs a SQL job with each: in one process, and on a cluster.
# Usage: scripts/test-install.sh ARCHIVE [FLAGS FOR CARGO INSTALL]
#
# Like a user's, the build starts from nothing. The variables that scripts/setup.sh writes to
# .cargo/config.toml shorten it, and so does a CARGO_TARGET_DIR that holds only dependencies: cargo
# would take any of Millrace's own crates that it finds there for up to date.
set -euo pipefail
archive=$(realpath "$1")
shift
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

query="SET 'parallelism.default' = '2'; SELECT fruit, SUM(n) AS total FROM 'sales.csv' GROUP BY fruit;"
expected='{"fruit":"apple","total":4}
{"fruit":"pear","total":2}'

# A subshell, for the sake of its folder and its trap.
try_out() (
  home=$(mktemp -d "$work/home.XXXXXX")
  cd "$home"
  millrace=(env -i HOME="$home" MILLRACE_LOG=error "$1")
  printf 'fruit,n\napple,1\npear,2\napple,3\n' >sales.csv
  echo "$query" >job.sql
  "${millrace[@]}" sql job.sql | sort | diff - <(echo "$expected")

  mkfifo ready
  "${millrace[@]}" cluster --taskmanagers 2 --slots 1 --listen 127.0.0.1:0 >ready &
  cluster=$!
  trap 'kill "$cluster"; wait "$cluster"' EXIT
  url=$(head -n 1 ready | grep -o 'http://[^ ]*')
  "${millrace[@]}" sql job.sql --cluster "$url" | sort | diff - <(echo "$expected")
)

tar --extract --file "$archive" --directory "$work"
try_out "$work"/millrace-*/millrace
echo "The archive works."

"${CARGO:-cargo}" install --locked --git "file://$PWD" --root "$work/cargo" "$@" millrace-cli
try_out "$work/cargo/bin/millrace"
echo "cargo install works."
