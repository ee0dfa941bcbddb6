#!/usr/bin/env bash
# Refreshes jobmanager/dashboard/vendor from the npm packages below: a minified ES module for each
# library, and the licence of every package in them. Only this script needs Node.
set -euo pipefail
vendor="$(cd "$(dirname "$0")/.." && pwd)/jobmanager/dashboard/vendor"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

npm install --silent --ignore-scripts --prefix . \
  esbuild@0.28.2 \
  @dagrejs/dagre@3.1.5 \
  htm@3.1.1 \
  preact@11.3.0 \
  uplot@1.6.32 \
  @codemirror/autocomplete@6.20.4 \
  @codemirror/commands@6.11.2 \
  @codemirror/lang-sql@6.10.0 \
  @codemirror/language@6.13.1 \
  @codemirror/view@6.44.5 \
  @lezer/highlight@1.2.5

echo 'export { Graph, layout } from "@dagrejs/dagre";' >dagre.js
echo 'import "uplot/dist/uPlot.min.css"; export { default } from "uplot";' >uplot.js
cat >preact.js <<'JS'
export { render } from "preact";
export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
export { html } from "htm/preact";
JS
cat >codemirror.js <<'JS'
export { autocompletion, closeBrackets } from "@codemirror/autocomplete";
export { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
export { SQLDialect, sql } from "@codemirror/lang-sql";
export { HighlightStyle, bracketMatching, syntaxHighlighting } from "@codemirror/language";
export { EditorView, highlightActiveLine, keymap, lineNumbers } from "@codemirror/view";
export { tags } from "@lezer/highlight";
JS

rm -rf "$vendor"
node_modules/.bin/esbuild dagre.js uplot.js preact.js codemirror.js \
  --bundle --minify --format=esm --legal-comments=none --outdir="$vendor"

npm ls --all --parseable | grep node_modules | grep -v esbuild | sort | while read -r package; do
  node -p "const { name, version } = require('$package/package.json'); '==== ' + name + ' ' + version"
  cat "$package"/LICENSE*
  echo
done >"$vendor/LICENSES.txt"
