import { html } from "../../vendor/preact.js";
import { request } from "../api.js";
import { Dialog, Field } from "../components/dialog.js";

async function submit(form) {
  const { artifact } = await request("POST", "artifacts", { body: form.executable });
  const body = {
    artifact,
    arguments: form.arguments.split(/\r?\n/).filter(Boolean),
    parallelism: form.parallelism ? Number(form.parallelism) : undefined,
    savepoint: form.savepoint || undefined,
  };
  location.hash = `#/jobs/${(await request("POST", "jobs", { body })).jid}`;
}

export const SubmitDialog = ({ onClose }) => html`
  <${Dialog} title="Submit a compiled job" verb="Submit" act=${submit} onClose=${onClose}>
    <${Field} label="Executable" name="executable" type="file" required
      hint="Built for the task managers' platform." />
    <${Field} label="Arguments" name="arguments" as="textarea" rows="3" hint="One on each line." />
    <${Field} label="Parallelism" name="parallelism" type="number" min="1" max="4096"
      placeholder="The job's own" />
    <${Field} label="Savepoint" name="savepoint" placeholder="None: start from the beginning" />
  <//>
`;
