import { html } from "../../../vendor/preact.js";
import { hasEnded, jobPath } from "../../api.js";
import { Empty, Prose, State } from "../../components/basics.js";
import { compact, duration, plural, sentence, time } from "../../format.js";
import { useResource, useTitle } from "../../hooks.js";
import { Actions } from "./actions.js";
import { Checkpoints } from "./checkpoints.js";
import { Diagnosis } from "./diagnosis.js";
import { Errors, Logs } from "./logs.js";
import { Overview } from "./overview.js";
import { Samples } from "./samples.js";

/** By path: a label, a component, and what to count beside the label. */
const TABS = {
  overview: ["Overview", Overview],
  checkpoints: ["Checkpoints", Checkpoints],
  rows: ["Late and bad rows", Samples, (job) => job["late-rows"] + job["bad-rows"]],
  errors: ["Errors", Errors, (job) => job.failures.length],
  logs: ["Logs", Logs],
};

export function JobPage({ id, tab, canAct }) {
  const { data: job, error } = useResource(jobPath(id));
  useTitle(job?.name ?? "Job");
  if (error?.status === 404) {
    return html`<${Empty} title="No such job"><${Prose} text=${sentence(error.message)} /><//>`;
  }
  if (!job) return null;

  const current = Object.hasOwn(TABS, tab) ? tab : "overview";
  const link = ([name, [label, , counted]]) => html`
    <a href="#/jobs/${id}/${name}" aria-current=${name === current ? "page" : null}>
      ${label}${counted?.(job) > 0 && html`<span class="pill warn">${compact(counted(job))}</span>`}
    </a>
  `;
  const [least, most] = [job["min-parallelism"], job["max-parallelism"]];
  const age = duration(hasEnded(job) ? job.duration : job.duration - (job.duration % 1000));
  return html`
    <div class="heading">
      <div>
        <h1><span class="name">${job.name}</span><${State} job=${job} /></h1>
        <p class="facts">
          <span class="mono">${job.jid}</span>
          <span>Submitted ${time(job["start-time"])}</span>
          <span>${hasEnded(job) ? "Ran" : "Up"} for ${age}</span>
          <span>Parallelism ${job.parallelism}${least < most && `, from ${least} to ${most} as slots allow`}</span>
          ${job.restarts > 0 && html`<span>${plural(job.restarts, "restart")}</span>`}
        </p>
      </div>
      ${canAct && html`<${Actions} job=${job} />`}
    </div>
    <${Diagnosis} job=${job} />
    <nav class="tabs" aria-label="Views of the job">${Object.entries(TABS).map(link)}</nav>
    <${TABS[current][1]} job=${job} />
  `;
}
