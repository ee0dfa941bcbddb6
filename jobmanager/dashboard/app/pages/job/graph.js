// The job as boxes and arrows. A box is a task: operators that call each other on one thread.

import * as dagre from "../../../vendor/dagre.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../../../vendor/preact.js";
import { Icon } from "../../components/basics.js";
import { compact, most, percent, rate, shortName, sum } from "../../format.js";

// In pixels; job.css has the same heights.
const [WIDTH, HEAD, ROW] = [270, 36, 46];
/** A wider graph scrolls, since smaller text could not be read. */
const MIN_SCALE = 0.7;
const ROUTES = { FORWARD: "forward", HASH: "by key", BROADCAST: "broadcast", CUSTOM: "repartition" };

function layOut(tasks, operators) {
  const graph = new dagre.Graph({ multigraph: true });
  graph.setGraph({ rankdir: "LR", nodesep: 24, ranksep: 44, marginx: 20, marginy: 20 });
  for (const [id, members] of tasks) {
    graph.setNode(`${id}`, { width: WIDTH, height: HEAD + ROW * members.length + 2 });
  }
  for (const [id] of tasks) {
    operators[id].inputs.forEach((input, port) => {
      const label = { input, width: 72, height: 36, labelpos: "c" };
      graph.setEdge(`${operators[input.id].task}`, `${id}`, label, `${port}`);
    });
  }
  dagre.layout(graph);
  return graph;
}

/** Leaves the operator that emits, passes the edge's waypoints, and enters its consumer. */
function curve(graph, edge, tasks) {
  const [from, to, { input, points }] = [graph.node(edge.v), graph.node(edge.w), graph.edge(edge)];
  const rowY = (box, row) => box.y - box.height / 2 + HEAD + ROW * (row + 0.5);
  const row = tasks.get(Number(edge.v)).findIndex(({ id }) => id === input.id);
  const start = { x: from.x + WIDTH / 2, y: rowY(from, row) };
  const end = { x: to.x - WIDTH / 2 - 1, y: rowY(to, 0) };
  const stops = [start, ...(points.length > 3 ? points.slice(1, -1) : []), end];
  const bends = stops.slice(1).map(({ x, y }, index) => {
    const middle = (stops[index].x + x) / 2;
    return `C${middle},${stops[index].y} ${middle},${y} ${x},${y}`;
  });
  const centre = stops.length > 2 ? graph.edge(edge) : { x: (start.x + end.x) / 2, y: (start.y + end.y) / 2 };
  return { input, centre, path: `M${start.x},${start.y}${bends.join("")}` };
}

/** The class and words for what a task's most loaded subtask spends its time on. */
function condition(members) {
  const { subtasks } = members[0];
  if (!subtasks.length) return { tone: "", words: "Not running", heat: 0 };
  if (members.at(-1).subtasks.every(({ flow }) => flow === "ENDED")) return { tone: "", words: "Ended", heat: 0 };
  const busy = Math.max(0, ...subtasks.map((it) => 1 - it.idle - it.backpressured));
  const held = most(subtasks, "backpressured");
  return held > 0.5
    ? { tone: "held", words: `Backpressured ${percent(held)}`, heat: held }
    : { tone: "busy", words: `Busy ${percent(busy)}`, heat: busy };
}

function Operator({ operator, isSelected, pick }) {
  const { subtasks, kind } = operator;
  const field = kind === "SINK" ? "rows-in" : "rows-out";
  const flow = subtasks.length ? rate(sum(subtasks, `${field}-per-second`)) : `${compact(operator[field])} rows`;
  const busy = most(subtasks, "busy");
  return html`
    <button class="operator" aria-pressed=${isSelected} title=${operator.name} onClick=${() => pick(operator.id)}>
      <${Icon} name=${kind} />
      <span class="name">${shortName(operator.name)}</span>
      <small>${flow}</small>
      ${subtasks.length > 0 && html`
        <span class="bar"><i class="busy" style=${{ width: `${busy * 100}%` }} /></span>
        <small>${percent(busy)} busy</small>
      `}
    </button>
  `;
}

function useWidth() {
  const [ref, [width, setWidth]] = [useRef(), useState(0)];
  useLayoutEffect(() => {
    const sizes = new ResizeObserver(([{ contentRect }]) => setWidth(contentRect.width));
    sizes.observe(ref.current);
    return () => sizes.disconnect();
  }, []);
  return [ref, width];
}

export function Graph({ operators, selected, pick }) {
  const tasks = Map.groupBy(operators, ({ task }) => task);
  const shape = JSON.stringify(operators.map(({ inputs }) => inputs));
  const graph = useMemo(() => layOut(tasks, operators), [shape]);
  const [ref, available] = useWidth();
  const { width, height } = graph.graph();
  const zoom = Math.max(MIN_SCALE, Math.min(1, available / width || 1));
  const curves = graph.edges().map((edge) => curve(graph, edge, tasks));

  const box = ([id, members], index) => {
    const [{ x, y, height }, { tone, words, heat }] = [graph.node(`${id}`), condition(members)];
    const style = { left: `${x - WIDTH / 2}px`, top: `${y - height / 2}px`, width: `${WIDTH}px`, "--heat": heat };
    return html`
      <div class="task ${tone}" style=${style} role="group" aria-label="Task ${index + 1}">
        <header><span>Task ${index + 1}</span><strong>${words}</strong></header>
        ${members.map((it) => html`<${Operator} operator=${it} isSelected=${it.id === selected.id} pick=${pick} />`)}
      </div>
    `;
  };
  return html`
    <div class="graph" ref=${ref}>
      <div style=${{ width: `${width}px`, height: `${height}px`, zoom }}>
        <svg width=${width} height=${height} aria-hidden="true">
          <marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="5" markerHeight="5">
            <path d="M0 0 8 4 0 8z" />
          </marker>
          ${curves.map(({ path }) => html`<path class="edge" d=${path} marker-end="url(#arrow)" />`)}
        </svg>
        ${curves.map(({ input, centre }) => html`
          <span class="route" style=${{ left: `${centre.x}px`, top: `${centre.y}px` }}>${ROUTES[input.route]}</span>
        `)}
        ${[...tasks].map(box)}
      </div>
    </div>
  `;
}
