#!/usr/bin/env bash
# Installs the servers that the tests and benchmarks start, into the user's cache.
# Running it again is quick.
set -euo pipefail

servers="${XDG_CACHE_HOME:-$HOME/.cache}/millrace-build/servers"
mkdir -p "$servers"

# Has the command after `name` and `version` fill $servers/NAME, unless that version is there.
install() {
  local name=$1 version=$2 folder="$servers/$1"
  shift 2
  [ -f "$folder/installed-$version" ] && return 0
  echo "Installing $name $version for the tests." >&2
  rm -rf "$folder"
  "$@" "$folder" "$version"
  touch "$folder/installed-$version"
}

from_conda_forge() {
  local package=$1 folder=$2 version=$3
  command -v micromamba >/dev/null || {
    echo "The tests need $package from conda-forge. Install micromamba first: https://mamba.readthedocs.io" >&2
    exit 1
  }
  micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$package=$version"
}

from_pypi() {
  local package=$1 folder=$2 version=$3
  python3 -m venv "$folder"
  "$folder/bin/pip" install --quiet "$package==$version"
}

from_debian() {
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" apt-get install -y -qq "$1"
}

# Unoptimised, since a release build takes several times as long.
tansu_from_crates_io() {
  local folder=$1 version=$2
  cargo install --quiet --locked --debug --config profile.dev.debug=false --features dynostore \
    --root "$folder" "tansu@$version"
}

postgresql_from_debian() {
  local folder=$1
  compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null || from_debian postgresql
  mkdir "$folder"
  ln -s "$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)" "$folder/bin"
}

chromium_from_debian() {
  command -v "${CHROMIUM:-chromium}" >/dev/null || from_debian chromium
  mkdir "$1"
}

install chromium debian chromium_from_debian
install postgresql debian postgresql_from_debian
install minio 2025.01.20.14.49.07 from_conda_forge minio-server
install moto 5.2.5 from_pypi 'moto[server]'
install opensearch 3.5.0 from_conda_forge opensearch
install tansu 0.6.0 tansu_from_crates_io
