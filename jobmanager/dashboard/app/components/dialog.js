import { html, useLayoutEffect, useRef } from "../../vendor/preact.js";
import { useAction } from "../hooks.js";
import { Problem } from "./basics.js";

/**
 * A modal form. `act` gets the fields' values; if it gives something to show, that replaces the
 * form, and otherwise the dialog closes.
 */
export function Dialog({ title, verb, isDangerous, act, onClose, children }) {
  const dialog = useRef();
  const close = () => dialog.current?.close();
  const { run, isBusy, result, error } = useAction(async (values) => (await act(values)) ?? close());
  useLayoutEffect(() => dialog.current.showModal(), []);
  const onSubmit = (event) => {
    event.preventDefault();
    if (!isBusy) run(Object.fromEntries(new FormData(event.target)));
  };
  return html`
    <dialog ref=${dialog} onClose=${onClose} aria-label=${title}>
      <form onSubmit=${onSubmit}>
        <h2>${title}</h2>
        ${result ? html`<div role="status">${result}</div>` : children}
        ${error && html`<${Problem} error=${error} />`}
        <footer>
          <button type="button" onClick=${close}>Close</button>
          ${!result && html`
            <button class=${isDangerous ? "danger" : "primary"} aria-busy=${isBusy}>${verb}</button>
          `}
        </footer>
      </form>
    </dialog>
  `;
}

export const Field = ({ label, hint, as: Control = "input", ...control }) => html`
  <label class="field">
    <span>${label}</span>
    <${Control} autocomplete="off" spellcheck=${false} ...${control} />
    ${hint && html`<small>${hint}</small>`}
  </label>
`;

export const Check = ({ name, children }) =>
  html`<label class="check"><input type="checkbox" name=${name} />${children}</label>`;
