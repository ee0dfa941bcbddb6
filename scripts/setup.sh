#!/usr/bin/env bash
# Prepares a checkout: installs system packages, builds RocksDB once into the user's cache, and
# points cargo at that library and at one shared target folder. Running it again is quick.
set -euo pipefail
cd "$(dirname "$0")/.."

cache="${XDG_CACHE_HOME:-$HOME/.cache}/millrace-build"

install_system_packages() {
  command -v cargo >/dev/null || { echo "Install Rust first: https://rustup.rs" >&2; exit 1; }
  command -v apt-get >/dev/null || return 0 # elsewhere, the README lists what to install
  local packages
  mapfile -t packages <scripts/build-packages.txt
  packages+=(git iproute2 procps python3-venv) # for the tests
  dpkg -s "${packages[@]}" >/dev/null 2>&1 && return 0
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" apt-get install -y -qq "${packages[@]}"
}

# Left to itself, cargo compiles RocksDB's C++ again for every profile and for clippy.
build_rocksdb() {
  local version=$1 destination=$2 scratch="$cache/rocksdb-scratch"
  echo "Building RocksDB once; this takes about ten minutes on two cores." >&2
  mkdir -p "$scratch/src" "$destination"
  touch "$scratch/src/lib.rs"
  cat >"$scratch/Cargo.toml" <<TOML
[package]
name = "rocksdb-scratch"
edition = "2024"

[dependencies.librocksdb-sys]
version = "=$version"
default-features = false
features = ["static", "lz4", "bindgen-runtime"]

[workspace]
TOML
  (cd "$scratch" && env -u ROCKSDB_LIB_DIR cargo build --release --target-dir target)
  mv "$scratch"/target/release/build/librocksdb-sys-*/out/librocksdb.a "$destination/"
  rm -rf "$scratch"
}

install_system_packages

version=$(sed -n '/^name = "librocksdb-sys"$/{n;s/version = "\([^+"]*\).*/\1/p;}' Cargo.lock)
rocksdb="$cache/rocksdb-$version"
[ -f "$rocksdb/librocksdb.a" ] || build_rocksdb "$version" "$rocksdb"

mkdir -p .cargo "$cache/target"
cat >.cargo/config.toml <<TOML
# Written by scripts/setup.sh.
[env]
ROCKSDB_LIB_DIR = "$rocksdb"
ROCKSDB_STATIC = "1"
TOML
[ -e target ] || ln -sfn "$cache/target" target
