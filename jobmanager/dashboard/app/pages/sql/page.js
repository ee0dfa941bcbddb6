import { html, useEffect, useRef, useState } from "../../../vendor/preact.js";
import { Icon } from "../../components/basics.js";
import { useEvents, useTitle } from "../../hooks.js";
import * as query from "./query.js";
import { Results } from "./results.js";
import { TEMPLATES, tablesOf, withTemplate } from "./templates.js";

/** A script may hold passwords, so it is kept for no longer than its tab. */
const DRAFT = "millrace.script";

const draft = () => sessionStorage.getItem(DRAFT) ?? withTemplate("", "Tumbling window");

/** A button that opens a list of `items`. */
function Menu({ id, label, items, onPick, disabled }) {
  const item = (name) =>
    html`<button popovertarget=${id} popovertargetaction="hide" onClick=${() => onPick(name)}>${name}</button>`;
  const place = ({ target }) => {
    const { left, bottom } = target.previousElementSibling.getBoundingClientRect();
    Object.assign(target.style, { left: `${left}px`, top: `${bottom + 4}px` });
  };
  return html`
    <button class="opens" popovertarget=${id} disabled=${disabled}>${label}</button>
    <div id=${id} class="menu" popover="auto" onBeforeToggle=${place}>${items.map(item)}</div>
  `;
}

export function SqlPage({ canAct }) {
  useTitle("SQL");
  useEvents("querychange");
  const [script, setScript] = useState(draft);
  const [host, editor] = [useRef(), useRef()];
  const run = () => canAct && query.start(draft());
  useEffect(() => {
    const onChange = (text) => (sessionStorage.setItem(DRAFT, text), setScript(text));
    import("../../components/editor.js").then(({ createEditor }) => {
      editor.current = host.current && createEditor(host.current, { text: script, onChange, onRun: run });
    });
    return () => editor.current?.destroy();
  }, []);

  const tables = tablesOf(script).map(({ table }) => table.replaceAll("`", ""));
  return html`
    <div class="heading">
      <h1>SQL</h1>
      ${!canAct && html`<span class="muted">Running a script needs the cluster's full token.</span>`}
    </div>
    <div class="workbench">
      <section class="card" aria-label="Script">
        <header>
          <span class="actions">
            <${Menu} id="templates" label="Templates" items=${Object.keys(TEMPLATES)}
              onPick=${(name) => editor.current?.replace(withTemplate(script, name))} />
            <${Menu} id="tables" label="Preview" items=${tables} disabled=${!canAct || !tables.length}
              onPick=${(table) => query.start(script, table)} />
          </span>
          <span class="actions">
            <button disabled=${!query.current?.isActive} onClick=${() => query.current.cancel()}>
              <${Icon} name="stop" />Cancel
            </button>
            <button class="primary" disabled=${!canAct} onClick=${run} title="Ctrl+Enter">
              <${Icon} name="play" />Run
            </button>
          </span>
        </header>
        <div class="editor" ref=${host} />
      </section>
      <${Results} run=${query.current} />
    </div>
  `;
}
