import { html, useState } from "../../vendor/preact.js";
import { hasEnded } from "../api.js";
import { Card, Empty, Icon, State, Table, Tiles } from "../components/basics.js";
import { Sparkline } from "../components/chart.js";
import { compact, count, duration, rate, time } from "../format.js";
import { useHistory, useResource, useTitle } from "../hooks.js";
import { TOPICS } from "./job/diagnosis.js";
import { SubmitDialog } from "./submit.js";

const SPARKLINE_MS = 120_000;

const name = (job) =>
  html`<a class="name" href="#/jobs/${job.jid}">${job.name}</a><small class="mono">${job.jid.slice(0, 8)}</small>`;

function Throughput({ job }) {
  const values = useHistory(job.jid, SPARKLINE_MS).map((point) => point["read-per-second"]);
  const now = job.state === "RUNNING" ? values.at(-1) : null;
  return html`<span class="meter"><${Sparkline} values=${values} /><span>${rate(now)}</span></span>`;
}

function findings(job) {
  const topics = [...new Set(job.diagnosis.map(({ topic }) => topic))];
  if (!topics.length) return html`<span class="muted">${job.state === "RUNNING" ? "Nothing found" : "–"}</span>`;
  return topics.map((topic) => html`<span class="pill warn">${TOPICS[topic] ?? topic}</span>`);
}

const COMMON = [
  ["Job", name],
  ["State", (job) => html`<${State} job=${job} />`],
];

const ACTIVE = [
  ...COMMON,
  ["Diagnosis", findings, "wrap"],
  ["Rows read", (job) => html`<${Throughput} job=${job} />`],
  ["Slots", (job) => count(job.parallelism), "number"],
  ["Restarts", (job) => count(job.restarts), "number"],
  ["Age", (job) => duration(job.duration - (job.duration % 1000)), "number"],
];

const ENDED = [
  ...COMMON,
  ["Rows read", (job) => compact(job["rows-read"]), "number"],
  ["Restarts", (job) => count(job.restarts), "number"],
  ["Duration", (job) => duration(job.duration), "number"],
  ["Ended", (job) => time(job["end-time"]), "number"],
];

export function JobsPage({ canAct }) {
  useTitle("Jobs");
  const [isSubmitting, setSubmitting] = useState(false);
  const overview = useResource("overview", 2000).data;
  const jobs = useResource("jobs/overview").data?.jobs.toReversed();
  if (!overview || !jobs) return null;

  const [active, ended] = [jobs.filter((job) => !hasEnded(job)), jobs.filter(hasEnded)];
  const troubled = active.filter((job) => job.diagnosis.length || ["RESTARTING", "WAITING"].includes(job.state));
  const tiles = [
    ["Active jobs", count(active.length), `${overview["jobs-finished"]} finished, ${overview["jobs-failed"]} failed`],
    ["Worth a look", count(troubled.length), "Held up, or with a finding"],
    ["Free slots", count(overview["slots-available"]), `of ${overview["slots-total"]}`],
    ["Task managers", count(overview.taskmanagers), `Millrace ${overview.version}`],
  ];
  const table = (label, columns, rows) =>
    html`<${Table} ...${{ label, columns, rows }} keyOf=${(job) => job.jid} />`;
  return html`
    <div class="heading">
      <h1>Jobs</h1>
      ${canAct && html`
        <div class="actions">
          <button onClick=${() => setSubmitting(true)}><${Icon} name="upload" />Submit a job</button>
          <a class="button primary" href="#/sql"><${Icon} name="play" />Run SQL</a>
        </div>
      `}
    </div>
    <${Tiles} tiles=${tiles} />
    <${Card} title="Active">
      ${active.length ? table("Active jobs", ACTIVE, active) : html`
        <${Empty} title="No job is running">
          Try a query in the <a href="#/sql">SQL editor</a>, or start a compiled job with${" "}
          <code>millrace submit</code>.
        <//>
      `}
    <//>
    ${ended.length > 0 && html`<${Card} title="Ended">${table("Ended jobs", ENDED, ended)}<//>`}
    ${isSubmitting && html`<${SubmitDialog} onClose=${() => setSubmitting(false)} />`}
  `;
}
