#!/usr/bin/env bash
# Becomes one OpenSearch node on loopback, with all its files in an empty folder.
# Usage: run-opensearch.sh INSTALLATION FOLDER PORT
set -euo pipefail
installation=$1 folder=$2 port=$3

# OpenSearch refuses to run as root and writes into its home, and root's cache is closed to other
# users. So it gets a home of its own, made of hard links if both are on one disk.
link=()
[ "$(stat -c %d "$installation")" != "$(stat -c %d "$folder")" ] || link=(--link)
cp --archive "${link[@]}" "$installation" "$folder/installation"
home="$folder/installation/libexec/opensearch"
rm -rf "$home/config" "$home/logs"
mkdir -p "$home"/{config,logs,data,plugins,extensions,tmp}
cp "$installation"/libexec/opensearch/config/{jvm.options,log4j2.properties} "$home/config"
cat >"$home/config/opensearch.yml" <<YAML
network.host: 127.0.0.1
http.port: $port
transport.port: 0
discovery.type: single-node
cluster.routing.allocation.disk.threshold_enabled: false
YAML

as_user=()
if [ "$(id -u)" = 0 ]; then
  chmod a+x "$folder"
  chown -R nobody "$home"/{config,logs,data,tmp}
  as_user=(setpriv --reuid nobody --regid nogroup --clear-groups)
fi
cd "$home"
export OPENSEARCH_JAVA_HOME="$folder/installation/lib/jvm" OPENSEARCH_TMPDIR="$home/tmp"
exec "${as_user[@]}" bin/opensearch
