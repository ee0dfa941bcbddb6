#!/usr/bin/env bash
# Packs the executable, the manual, shell completions and deploy/, and prints the archive's path.
# Usage: scripts/dist.sh EXECUTABLE FOLDER
set -euo pipefail
millrace=$(realpath "$1")
mkdir -p "$2"
output=$(realpath "$2")
cd "$(dirname "$0")/.."

name=$("$millrace" --version | tr ' ' -)-$(uname -m)-$(uname -s | tr '[:upper:]' '[:lower:]')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$work/$name/completions"
strip -o "$work/$name/millrace" "$millrace"
cp -R LICENSE README.md deploy docs "$work/$name"
for shell in bash fish zsh; do
  "$millrace" completions "$shell" >"$work/$name/completions/millrace.$shell"
done
tar --create --gzip --owner=0 --group=0 --file "$output/$name.tar.gz" --directory "$work" "$name"
(cd "$output" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$output/$name.tar.gz"
