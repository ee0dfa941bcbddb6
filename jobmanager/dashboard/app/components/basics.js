// The small pieces that pages are made of.

import { html } from "../../vendor/preact.js";
import { operatorName, percent, sentence } from "../format.js";

const ICONS = {
  theme: "M8 1.5a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13v13M8 5h5.5M8 8h6.5M8 11h5.5",
  check: "M14.5 8a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0M5.2 8.2l2 2 3.7-4",
  warning: "M8 2 1.5 13.5h13zM8 6.5v3M8 11.5v.1",
  play: "M4.5 2.8v10.4L13 8z",
  stop: "M4 4h8v8H4z",
  upload: "M8 10.5v-8M4.8 5.5 8 2.3l3.2 3.2M2.5 10.5v3h11v-3",
  SOURCE: "M2 8h8M7 5l3 3-3 3M2 3v10",
  SINK: "M3 8h8M8 5l3 3-3 3M14 3v10",
  OPERATOR: "M10.5 8a2.5 2.5 0 1 1-5 0 2.5 2.5 0 0 1 5 0",
  STATEFUL_OPERATOR: "M3 4c0-2.7 10-2.7 10 0S3 6.7 3 4v8c0 2.7 10 2.7 10 0V4M3 8c0 2.7 10 2.7 10 0",
};

export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;

const TONES = { RUNNING: "good", FINISHED: "accent", FAILED: "bad", CANCELED: "", STOPPED: "" };

export function State({ job }) {
  const state = job.stopped ? "STOPPED" : job.state;
  return html`<span class="pill state ${TONES[state] ?? "warn"}">${sentence(state.toLowerCase())}</span>`;
}

export const Card = ({ title, aside, children }) => html`
  <section class="card">
    <header><h2>${title}</h2>${aside}</header>
    ${children}
  </section>
`;

/** `tiles` holds a label, a value and a note for each. */
export const Tiles = ({ tiles }) => html`
  <dl class="tiles">
    ${tiles.map(([label, value, note]) => html`
      <div><dt>${label}</dt><dd>${value}</dd><dd class="note" title=${note}>${note}</dd></div>
    `)}
  </dl>
`;

export const Empty = ({ title, children }) =>
  html`<div class="empty"><strong>${title}</strong><div>${children}</div></div>`;

export const Problem = ({ error, children }) =>
  html`<p class="problem" role="alert">${sentence(error.message)}${children}</p>`;

/** Shows what a message puts in backticks as code. */
export const Prose = ({ text }) =>
  text.split("`").map((part, index) => (index % 2 ? html`<code>${operatorName(part)}</code>` : part));

/** A bar of `parts`, each a class with its share from 0 to 1, and a label beside it. */
export const Bar = ({ parts, label }) => html`
  <span class="meter">
    <span class="bar" aria-hidden="true">
      ${parts.map(([name, share]) => html`<i class=${name} style=${{ width: `${share * 100}%` }} />`)}
    </span>
    <span>${label ?? percent(parts[0][1])}</span>
  </span>
`;

/** `entries` holds a class and a label for each colour. */
export const Legend = ({ entries }) => html`
  <span class="legend">
    ${entries.map(([name, label]) => html`<span><i class=${name} />${label}</span>`)}
  </span>
`;

/** `columns` holds a heading, a function that gives a row's cell, and a class for each. */
export const Table = ({ label, columns, rows, keyOf = (_, index) => index }) => html`
  <div class="scroll">
    <table aria-label=${label}>
      <thead>
        <tr>${columns.map(([heading, , name]) => html`<th class=${name}>${heading}</th>`)}</tr>
      </thead>
      <tbody>
        ${rows.map((row, index) => html`
          <tr key=${keyOf(row, index)}>
            ${columns.map(([, cell, name]) => html`<td class=${name}>${cell(row)}</td>`)}
          </tr>
        `)}
      </tbody>
    </table>
  </div>
`;
