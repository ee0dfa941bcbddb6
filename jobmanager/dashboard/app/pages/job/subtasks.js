import { html } from "../../../vendor/preact.js";
import { Bar, Table } from "../../components/basics.js";
import * as show from "../../format.js";

export const LOAD_COLOURS = [["busy", "Busy"], ["held", "Backpressured"], ["idle", "Idle"]];

function watermark(subtask) {
  if (subtask.flow === "ENDED") return "Ended";
  return show.eventTime(subtask.watermark) + (subtask.flow === "IDLE" ? " (idle)" : "");
}

function hotKey(subtask) {
  const share = subtask["hot-key-share"];
  if (!share) return html`<span class="muted">None stands out</span>`;
  return html`<code>${subtask["hot-key"] ?? "…"}</code> <span class="muted">${show.percent(share)}</span>`;
}

/** An operator's subtasks side by side, so that skew shows. */
export function Subtasks({ operator }) {
  const { subtasks, kind } = operator;
  const field = kind === "SOURCE" ? "rows-out-per-second" : "rows-in-per-second";
  const [top, mean] = [show.most(subtasks, field), show.sum(subtasks, field) / subtasks.length];
  const rows = (it) => html`<${Bar} parts=${[["accent", it[field] / top || 0]]} label=${show.rate(it[field])} />`;
  const load = (it) => html`<${Bar} parts=${[["busy", it.busy], ["held", it.backpressured]]} />`;
  const columns = [
    ["Subtask", (it) => it.subtask],
    [kind === "SOURCE" ? "Rows read" : "Rows in", rows],
    ["Busy", load],
    ["Backpressured", (it) => show.percent(it.backpressured), "number"],
    ["Watermark (UTC)", watermark],
    kind === "SOURCE" && ["Slowest split", (it) => it["slowest-split"] ?? "–", "wrap"],
    operator.inputs.some(({ route }) => route === "HASH") && ["Most frequent key", hotKey, "wrap"],
    kind === "STATEFUL_OPERATOR" && ["State", (it) => show.bytes(it["state-bytes"]), "number"],
  ].filter(Boolean);
  return html`
    <header class="subtasks">
      <h3>${show.operatorName(operator.name)}</h3>
      ${subtasks.length > 1 && mean > 0 && html`
        <span class="muted">Skew: the fullest subtask has ${(top / mean).toFixed(1)} times the mean</span>
      `}
    </header>
    <${Table} label="Subtasks" columns=${columns} rows=${subtasks} />
  `;
}
