// The SQL editor. Loaded on demand, since its library is most of the dashboard's weight.

import * as cm from "../../vendor/codemirror.js";

const dialect = cm.SQLDialect.define({
  keywords:
    "all alter and as asc begin between by case cast create cross cumulate day desc describe " +
    "descriptor distinct drop else end except execute exists explain false for from full group " +
    "having hop hour if in inner insert intersect interval into is join key left like limit " +
    "minute not null of on or order outer over partition preceding primary range right rows " +
    "second select session set show statement system_time table temporary then true tumble " +
    "union unnest values view watermark when where with",
  types:
    "array bigint boolean bytes char date decimal double float int integer map row smallint " +
    "string time timestamp timestamp_ltz tinyint varchar",
  builtin: "avg coalesce count lag lead max min rank row_number sum",
  identifierQuotes: '`"',
});

const highlighting = cm.HighlightStyle.define([
  { tag: cm.tags.keyword, color: "var(--held)" },
  { tag: [cm.tags.typeName, cm.tags.standard(cm.tags.name)], color: "var(--accent)" },
  { tag: cm.tags.string, color: "var(--good)" },
  { tag: [cm.tags.number, cm.tags.bool, cm.tags.null], color: "var(--warn)" },
  { tag: cm.tags.comment, color: "var(--muted)", fontStyle: "italic" },
]);

const theme = cm.EditorView.theme({
  "&": { height: "100%" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { font: "13px/1.65 var(--mono)" },
  ".cm-content": { padding: "12px 0", caretColor: "var(--text)" },
  ".cm-gutters": { background: "var(--surface)", color: "var(--muted)", border: "0", padding: "0 6px" },
  ".cm-activeLine": { background: "color-mix(in srgb, var(--accent) 6%, transparent)" },
  ".cm-tooltip": { background: "var(--surface)", border: "1px solid var(--line)" },
});

/** Tab is left to the browser, so that the keyboard can leave the editor. */
export function createEditor(host, { text, onChange, onRun }) {
  // In a shadow root the library adopts its styles, where it would otherwise need inline ones.
  const root = host.attachShadow({ mode: "open" });
  const view = new cm.EditorView({
    root,
    parent: root,
    doc: text,
    extensions: [
      cm.keymap.of([
        { key: "Mod-Enter", run: () => (onRun(), true) },
        ...cm.defaultKeymap,
        ...cm.historyKeymap,
      ]),
      cm.sql({ dialect, upperCaseKeywords: true }),
      cm.syntaxHighlighting(highlighting),
      cm.autocompletion({ activateOnTyping: false }),
      cm.bracketMatching(),
      cm.closeBrackets(),
      cm.highlightActiveLine(),
      cm.history(),
      cm.lineNumbers(),
      cm.EditorView.contentAttributes.of({ "aria-label": "SQL script" }),
      cm.EditorView.updateListener.of((it) => it.docChanged && onChange(it.state.doc.toString())),
      theme,
    ],
  });
  return {
    replace: (insert) => view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } }),
    destroy: () => view.destroy(),
  };
}
