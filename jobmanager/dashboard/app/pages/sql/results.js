import { html } from "../../../vendor/preact.js";
import { hasEnded } from "../../api.js";
import { Card, Empty, State, Table } from "../../components/basics.js";
import { count, plural } from "../../format.js";
import { useFollowing } from "../../hooks.js";
import { Diagnosis } from "../job/diagnosis.js";
import { MAX_SHOWN, cellText } from "./table.js";

const NUMERIC = /^(TINYINT|SMALLINT|INT|BIGINT|FLOAT|DOUBLE|DECIMAL)/;

function Rows({ run: { table, isActive } }) {
  const following = useFollowing(isActive && !table.updates);
  const columns = table.columns.map(({ name, type }, index) => [
    html`${name}<small>${type}</small>`,
    (row) => (row[index] === null ? html`<span class="muted">NULL</span>` : cellText(row[index])),
    NUMERIC.test(type) ? "number" : "",
  ]);
  return html`
    <div class="rows" ...${following}>
      <${Table} label="Results" columns=${columns} rows=${table.rows()} />
      ${table.count === 0 && html`
        <${Empty} title=${isActive ? "Waiting for rows" : "No rows"}>
          ${isActive && "A window gives its rows once the watermark has passed its end."}
        <//>
      `}
    </div>
  `;
}

function Body({ run }) {
  if (!run) {
    return html`<${Empty} title="Results appear here as they come">Run the script, or preview a table's rows.<//>`;
  }
  const { job, table, error } = run;
  if (table.columns) return html`<${Rows} run=${run} />`;
  if (table.text.length) return html`<pre class="log" tabindex="0">${table.text.join("\n")}</pre>`;
  if (error) return null;
  if (!job || job.state === "DEPLOYING" || (job.name === "select" && run.isActive)) {
    return html`<${Empty} title="Starting…" />`;
  }
  return html`
    <${Empty} title=${hasEnded(job) ? "The job has ended" : "The job writes to its tables"}>
      ${!hasEnded(job) && "It runs on when you leave this page."}
    <//>
  `;
}

function summary({ table, job }) {
  if (!table.columns) return "";
  const part = table.count > MAX_SHOWN ? `${table.updates ? "First" : "Latest"} ${count(MAX_SHOWN)} of ` : "";
  return part + plural(table.count, "row") + (job.restarts ? "; the job restarted, so some may repeat" : "");
}

export function Results({ run }) {
  const job = run?.job;
  const aside = job && html`
    <span class="actions">
      <span class="muted">${summary(run)}</span>
      <a href="#/jobs/${job.jid}">Open the job</a>
      <${State} job=${job} />
    </span>
  `;
  return html`
    <${Card} title=${run?.preview ? `Preview of ${run.preview}` : "Results"} aside=${aside}>
      ${run?.error && html`<pre class="problem" role="alert">${run.error}</pre>`}
      ${run?.isActive && (job?.diagnosis.length > 0 || job?.state === "RESTARTING") && html`<${Diagnosis} job=${job} />`}
      <${Body} run=${run} />
    <//>
  `;
}
