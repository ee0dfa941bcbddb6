import { html } from "../../../vendor/preact.js";
import { Icon, Prose } from "../../components/basics.js";
import { plural, sentence } from "../../format.js";

export const TOPICS = {
  watermark: "Watermark held",
  "no-input": "No input",
  "late-rows": "Late rows",
  "hot-key": "Hot key",
  bottleneck: "Bottleneck",
  checkpoints: "Slow checkpoints",
  state: "Growing state",
};

/** Each a tone, a label, what is the case, and what to do. */
function verdicts(job) {
  const failure = sentence(job.failures.at(-1)?.message ?? "");
  switch (job.state) {
    case "FAILED":
      return [["bad", "Failed", failure]];
    case "RESTARTING":
      return [["bad", "Restarting", failure, "It will go on from its last checkpoint."]];
    case "WAITING": {
      const lack = `The job lacks ${plural(job["missing-slots"], "slot")}.`;
      return [["warn", "Waiting", lack, "Add a task manager, or rescale to fewer slots."]];
    }
    case "RUNNING":
      if (!job.diagnosis.length) return [["good", "Diagnosis", "Nothing stands out."]];
      return job.diagnosis.map((it) => ["warn", TOPICS[it.topic] ?? it.topic, it.summary, it.advice]);
    case "FINISHED":
      return job.stopped ? [["good", "Savepoint", `\`${job.savepoint}\``]] : [];
    default:
      return [];
  }
}

export const Diagnosis = ({ job }) => html`
  <ul class="diagnosis" aria-label="Diagnosis">
    ${verdicts(job).map(([tone, label, summary, advice]) => html`
      <li class=${tone}>
        <strong><${Icon} name=${tone === "good" ? "check" : "warning"} />${label}</strong>
        <div>
          <p><${Prose} text=${summary} /></p>
          ${advice && html`<p class="muted"><${Prose} text=${advice} /></p>`}
        </div>
      </li>
    `)}
  </ul>
`;
