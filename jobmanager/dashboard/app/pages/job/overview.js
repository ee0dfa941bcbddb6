import { html, useState } from "../../../vendor/preact.js";
import { jobPath } from "../../api.js";
import { Card, Empty, Legend, Tiles } from "../../components/basics.js";
import { Chart } from "../../components/chart.js";
import * as show from "../../format.js";
import { useHistory, useResource } from "../../hooks.js";
import { Graph } from "./graph.js";
import { LOAD_COLOURS, Subtasks } from "./subtasks.js";

const SPANS = { "5 min": 300_000, "15 min": 900_000, "1 h": 3_600_000 };
const MS_STEPS = [1, 10, 100, 1000].flatMap((ms) => [ms, 2 * ms, 5 * ms]).concat(
  [10, 30, 60, 300, 600, 1800, 3600, 21_600].map((seconds) => seconds * 1000),
  [1, 5, 20, 100, 500, 2000, 10_000, 1e6].map((days) => days * 86_400_000),
);

const CHARTS = [
  {
    title: "Throughput",
    show: show.rate,
    series: [
      { field: "read-per-second", label: "Read", tone: "accent" },
      { field: "written-per-second", label: "Written", tone: "held" },
    ],
  },
  {
    title: "Watermark lag",
    show: show.duration,
    steps: MS_STEPS,
    series: [{ field: "watermark-lag-ms", label: "Behind the clock", tone: "accent" }],
  },
  {
    title: "Load",
    show: show.percent,
    top: 1,
    series: [{ field: "busy", label: "Busiest slot", tone: "busy" }],
  },
  {
    title: "State",
    show: show.bytes,
    steps: Array.from({ length: 50 }, (_, power) => 2 ** power),
    series: [{ field: "state-bytes", label: "In the last checkpoint", tone: "accent" }],
  },
];

function tiles(job, operators, point) {
  const [split, checkpoint] = [job["slowest-split"], job.checkpoints.latest];
  const rows = (kind, field, total) => {
    const subtasks = operators.filter((it) => it.kind === kind).flatMap((it) => it.subtasks);
    if (!subtasks.length) return [show.count(total)];
    return [show.rate(show.sum(subtasks, field)), `${show.count(total)} since it last started`];
  };
  return [
    ["Rows read", ...rows("SOURCE", "rows-out-per-second", job["rows-read"])],
    ["Rows written", ...rows("SINK", "rows-in-per-second", job["rows-written"])],
    ["Watermark lag", show.duration(point?.["watermark-lag-ms"]), split && `Slowest split: ${split.name}`],
    ["Last checkpoint", show.duration(checkpoint?.["duration-ms"]), checkpoint && `at ${show.time(checkpoint.time)}`],
    ["State", show.bytes(checkpoint?.bytes), checkpoint && `in checkpoint ${checkpoint.id}`],
  ];
}

/** Until the user picks one: what the diagnosis points at, or else what keeps state. */
function firstChoice(job, operators) {
  const suspect = operators[job.diagnosis.find((it) => it.operator != null)?.operator];
  return suspect ?? operators.find((it) => it.kind === "STATEFUL_OPERATOR") ?? operators[0];
}

export function Overview({ job }) {
  const [span, setSpan] = useState(SPANS["5 min"]);
  const [picked, pick] = useState();
  const points = useHistory(job.jid, span);
  const operators = useResource(jobPath(job.jid, "/operators")).data?.operators;
  if (!operators) return null;

  const selected = operators[picked] ?? firstChoice(job, operators);
  const spanButton = ([label, ms]) =>
    html`<button aria-pressed=${ms === span} onClick=${() => setSpan(ms)}>${label}</button>`;
  return html`
    <${Tiles} tiles=${tiles(job, operators, job.state === "RUNNING" ? points.at(-1) : null)} />
    <${Card} title="Job graph" aside=${html`<${Legend} entries=${LOAD_COLOURS} />`}>
      ${selected
        ? html`<${Graph} ...${{ operators, selected, pick }} />`
        : html`<${Empty} title="No graph yet">It appears once the job's workers have started.<//>`}
      ${selected?.subtasks.length > 0 && html`<${Subtasks} operator=${selected} />`}
    <//>
    <div class="heading">
      <h2>History</h2>
      <div class="segments" role="group" aria-label="Time span">${Object.entries(SPANS).map(spanButton)}</div>
    </div>
    <div class="charts">${CHARTS.map((chart) => html`<${Chart} points=${points} ...${chart} />`)}</div>
  `;
}
