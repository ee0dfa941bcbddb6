import { html } from "../../vendor/preact.js";
import { hasEnded } from "../api.js";
import { Bar, Card, Empty, Table } from "../components/basics.js";
import { useResource, useTitle } from "../hooks.js";

const LEAVING = html`<span class="pill warn">Leaving</span>`;

function role(member) {
  const [tone, label] = member.leader
    ? ["good", "Leader"]
    : member.reachable ? ["", "Follower"] : ["bad", "Unreachable"];
  return html`<span class="pill state ${tone}">${label}</span>`;
}

function slots({ slotsNumber, freeSlots }) {
  const used = slotsNumber - freeSlots;
  return html`<${Bar} parts=${[["accent", used / slotsNumber]]} label="${used} of ${slotsNumber}" />`;
}

export function ClusterPage() {
  useTitle("Cluster");
  const hosts = useResource("taskmanagers", 2000).data?.taskmanagers;
  const members = useResource("overview", 2000).data?.jobmanagers;
  const jobs = useResource("jobs/overview", 2000).data?.jobs.filter((job) => !hasEnded(job));
  if (!hosts || !members || !jobs) return null;

  const jobsOn = (host) =>
    jobs
      .filter((job) => job.workers.some((worker) => worker.taskmanager === host.id))
      .map((job) => html`<a class="pill" href="#/jobs/${job.jid}">${job.name}</a>`);
  const hostColumns = [
    ["Task manager", (host) => html`<span class="mono">${host.id}</span> ${host.leaving && LEAVING}`],
    ["Host", (host) => host.host],
    ["Process", (host) => host.pid],
    ["Platform", (host) => host.platform],
    ["Slots in use", slots],
    ["Jobs", jobsOn, "wrap"],
  ];
  const memberColumns = [["Address", (member) => member.url, "mono"], ["Role", role]];
  return html`
    <div class="heading"><h1>Cluster</h1></div>
    <${Card} title="Task managers">
      ${hosts.length ? html`<${Table} label="Task managers" columns=${hostColumns} rows=${hosts} />` : html`
        <${Empty} title="No task manager has joined">
          Jobs need one to run. Start it with <code>millrace taskmanager --jobmanager ${location.origin}</code>.
        <//>
      `}
    <//>
    <${Card} title="Job managers">
      <${Table} label="Job managers" columns=${memberColumns} rows=${members} />
    <//>
  `;
}
