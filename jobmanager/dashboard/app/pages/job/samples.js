import { html } from "../../../vendor/preact.js";
import { jobPath } from "../../api.js";
import { Card, Empty, Prose, Table } from "../../components/basics.js";
import { operatorName, plural, time } from "../../format.js";
import { useResource } from "../../hooks.js";

const LATE = [
  ["Seen", (sample) => time(sample.time)],
  ["Operator", (sample) => operatorName(sample.operator), "wrap"],
  ["Row", (sample) => sample.row, "mono wrap wide"],
];
const BAD = [...LATE, ["Cause", (sample) => html`<${Prose} text=${sample.cause} />`, "wrap"]];

const Kind = ({ title, total, columns, rows, children }) => html`
  <${Card} title=${title} aside=${html`<span class="muted">${plural(total, "row")}${rows.length > 0 && "; the latest samples"}</span>`}>
    ${rows.length
      ? html`<div class="limited" tabindex="0"><${Table} label=${title} columns=${columns} rows=${rows} keyOf=${(it) => `${it.time} ${it.row}`} /></div>`
      : html`<${Empty} title=${total ? "No samples are kept" : "None"}>${children}<//>`}
  <//>
`;

export function Samples({ job }) {
  const samples = useResource(jobPath(job.jid, "/samples"), 3000).data;
  return samples && html`
    <${Kind} title="Late rows" total=${job["late-rows"]} columns=${LATE} rows=${samples.late}>
      A row is late if the watermark has already closed its window.
    <//>
    <${Kind} title="Bad rows" total=${job["bad-rows"]} columns=${BAD} rows=${samples.bad}>
      A row is bad if it cannot be read or computed, and goes to <code>error_stream</code>.
    <//>
  `;
}
