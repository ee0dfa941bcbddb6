import { html, useState } from "../../../vendor/preact.js";
import { hasEnded, jobPath, outcome, request } from "../../api.js";
import { Check, Dialog, Field } from "../../components/dialog.js";

const FOLDER = html`<${Field} label="Folder" name="folder" placeholder="The job's default" />`;

async function savepoint(job, path, body) {
  const accepted = await request("POST", jobPath(job.jid, path), { body });
  const { location } = await outcome(jobPath(job.jid, "/savepoints"), accepted);
  return html`<p>The savepoint is in</p><pre class="copy">${location}</pre>`;
}

async function rescale(job, { parallelism, most }) {
  const path = jobPath(job.jid, "/rescaling");
  const range = new URLSearchParams({ parallelism, "max-parallelism": most || parallelism });
  await outcome(path, await request("PATCH", `${path}?${range}`));
}

/** By the label of their button. */
const dialogs = (job) => ({
  Savepoint: {
    title: "Take a savepoint",
    verb: "Take savepoint",
    act: ({ folder }) => savepoint(job, "/savepoints", { "target-directory": folder || undefined }),
    children: html`<p>The job runs on, and another can start from this copy of its state.</p>${FOLDER}`,
  },
  Rescale: {
    title: "Rescale the job",
    verb: "Rescale",
    act: (form) => rescale(job, form),
    children: html`
      <p>The job takes a checkpoint, and goes on from it in another number of slots.</p>
      <${Field} label="Parallelism" name="parallelism" type="number" min="1" max="4096" required
        defaultValue=${job["min-parallelism"]} />
      <${Field} label="Up to" name="most" type="number" min="1" max="4096" placeholder="No more"
        defaultValue=${job["max-parallelism"] > job["min-parallelism"] ? job["max-parallelism"] : ""}
        hint="The job takes free slots as they come, up to this many." />
    `,
  },
  Stop: {
    title: "Stop with a savepoint",
    verb: "Stop job",
    act: ({ folder, drain }) =>
      savepoint(job, "/stop", { targetDirectory: folder || undefined, drain: Boolean(drain) }),
    children: html`
      <p>The job commits its output and ends. Open windows are kept in the savepoint.</p>
      ${FOLDER}
      <${Check} name="drain">Drain: fire open windows, for a job that will not be resumed<//>
    `,
  },
  Cancel: {
    title: "Cancel the job",
    verb: "Cancel job",
    isDangerous: true,
    act: async () => void (await request("PATCH", jobPath(job.jid, "?mode=cancel"))),
    children: html`<p>The job ends now. Output since its last checkpoint is not committed.</p>`,
  },
});

export function Actions({ job }) {
  const [open, setOpen] = useState();
  const all = dialogs(job);
  const button = (label) => html`<button onClick=${() => setOpen(label)}>${label}</button>`;
  return html`
    <div class="actions">${!hasEnded(job) && Object.keys(all).map(button)}</div>
    ${open && html`<${Dialog} ...${all[open]} onClose=${() => setOpen()} />`}
  `;
}
