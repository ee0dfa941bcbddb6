import { html } from "../../../vendor/preact.js";
import { jobPath } from "../../api.js";
import { Bar, Card, Empty, Legend, Table, Tiles } from "../../components/basics.js";
import { bytes, count, duration, most, time } from "../../format.js";
import { useResource } from "../../hooks.js";

/** Each a field, its colour and its label. */
const PHASES = [
  ["travel_ms", "held", "Behind rows"],
  ["alignment_ms", "warn", "Alignment"],
  ["snapshot_ms", "busy", "Snapshot"],
  ["upload_ms", "accent", "Upload"],
  ["completion_ms", "muted", "Metadata"],
];

const BADGES = {
  IN_PROGRESS: () => html`<span class="pill warn">Under way</span>`,
  FAILED: () => html`<span class="pill bad">Failed</span>`,
};

function columns(history) {
  const longest = Math.max(1, most(history, "end_to_end_duration"));
  const phases = ({ phases, end_to_end_duration: total }) => html`
    <span title=${PHASES.map(([field, , label]) => `${label}: ${duration(phases[field])}`).join("\n")}>
      <${Bar} parts=${PHASES.map(([field, tone]) => [tone, phases[field] / longest])} label=${duration(total)} />
    </span>
  `;
  const longestPhase = ({ phases }) => PHASES.reduce((a, b) => (phases[b[0]] > phases[a[0]] ? b : a))[2];
  const isDone = (it) => it.status === "COMPLETED";
  return [
    ["Checkpoint", (it) => html`${it.id} ${BADGES[it.status]?.()}`],
    ["Started", (it) => time(it.trigger_timestamp)],
    ["Duration", phases, "wide"],
    ["Longest phase", (it) => it.failure_message ?? longestPhase(it), "wrap"],
    ["Uploaded", (it) => bytes(isDone(it) ? it.checkpointed_size : null), "number"],
    ["State", (it) => bytes(isDone(it) ? it.state_size : null), "number"],
  ];
}

export function Checkpoints({ job }) {
  const history = useResource(jobPath(job.jid, "/checkpoints")).data?.history;
  if (!history) return null;
  const done = history.filter(({ status }) => status === "COMPLETED");
  const durations = done.map((it) => it.end_to_end_duration).sort((a, b) => a - b);
  const { completed, latest, folder } = job.checkpoints;
  const tiles = [
    ["Completed", count(completed), latest && `The last at ${time(latest.time)}`],
    ["Median duration", duration(durations[durations.length >> 1]), `of the last ${done.length}`],
    ["Longest duration", duration(durations.at(-1)), `of the last ${done.length}`],
    ["State", bytes(latest?.bytes), latest && `in checkpoint ${latest.id}`],
  ];
  const legend = html`<${Legend} entries=${PHASES.map(([, tone, label]) => [tone, label])} />`;
  return html`
    <${Tiles} tiles=${tiles} />
    <p class="muted">Kept in <code>${folder}</code></p>
    <${Card} title="History" aside=${legend}>
      ${history.length
        ? html`<${Table} label="Checkpoints" columns=${columns(history)} rows=${history} />`
        : html`<${Empty} title="No checkpoints to show">Each appears here as it begins.<//>`}
    <//>
  `;
}
