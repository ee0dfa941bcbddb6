import { html, useState } from "../../../vendor/preact.js";
import { get, jobPath } from "../../api.js";
import { Card, Empty, Table } from "../../components/basics.js";
import { time } from "../../format.js";
import { useFollowing, usePolling } from "../../hooks.js";

const MAX_LINES = 1000;

const FAILURES = [
  ["Time", (failure) => time(failure.time)],
  ["Cause", (failure) => html`<pre>${failure.message}</pre>`, "wrap full"],
];

export const Errors = ({ job }) => html`
  <${Card} title="Errors">
    ${job.failures.length
      ? html`<${Table} label="Errors" columns=${FAILURES} rows=${job.failures.toReversed()} />`
      : html`<${Empty} title="None">Whatever makes the job restart or fail is listed here.<//>`}
  <//>
`;

export function Logs({ job }) {
  const [filter, setFilter] = useState("");
  const following = useFollowing();
  const load = async (known = { next: "", lines: [] }) => {
    const { next, lines } = await get(jobPath(job.jid, `/output?from=${known.next}&tail=${MAX_LINES}`));
    return { next, lines: [...known.lines, ...lines].slice(-MAX_LINES) };
  };
  const lines = usePolling(job.jid, load).data?.lines;
  if (!lines) return null;

  const shown = lines.filter(({ line }) => line.toLowerCase().includes(filter.toLowerCase()));
  const search = html`
    <input type="search" placeholder="Filter" aria-label="Filter" onInput=${({ target }) => setFilter(target.value)} />
  `;
  return html`
    <${Card} title="Logs" aside=${search}>
      ${shown.length ? html`
        <pre class="log" aria-label="The latest lines" ...${following}>
          ${shown.map(({ stream, line }) => html`<div class=${stream}>${line}</div>`)}
        </pre>
      ` : html`
        <${Empty} title=${lines.length ? "No line matches" : "Nothing has been written"}>
          The workers' latest lines appear here; <code>millrace logs</code> prints all that are kept.
        <//>
      `}
    <//>
  `;
}
