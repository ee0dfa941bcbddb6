import { html, useEffect, useRef, useState } from "../../vendor/preact.js";
import uPlot from "../../vendor/uplot.js";
import { time } from "../format.js";
import { Card, Legend } from "./basics.js";

const HEIGHT = 170;

/** A canvas knows no CSS variables, so a colour is looked up at each drawing. */
function colour(element, name, opacity = 100) {
  element.style.outlineColor = `color-mix(in srgb, var(--${name}) ${opacity}%, transparent)`;
  return getComputedStyle(element).outlineColor;
}

function options(element, { series, show, top, steps }, onHover) {
  const paint = (name, opacity) => () => colour(element, name, opacity);
  const axis = {
    stroke: paint("muted"),
    font: `11px ${getComputedStyle(element).fontFamily}`,
    ticks: { show: false },
    grid: { stroke: paint("line"), width: 1 },
  };
  const range = (_, low, high) => [Math.min(0, low * 1.1), top ?? Math.max(1, high * 1.15)];
  return {
    width: element.clientWidth,
    height: HEIGHT,
    ms: 1,
    padding: [10, 16, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: { y: { range } },
    axes: [
      { ...axis, grid: { show: false }, size: 30, space: 90, values: (_, at) => at.map(time) },
      { ...axis, size: 68, space: 32, incrs: steps, values: (_, values) => values.map(show) },
    ],
    series: [
      {},
      ...series.map(({ tone }) => ({
        stroke: paint(tone),
        fill: paint(tone, 9),
        width: 1.75,
        points: { show: false },
      })),
    ],
    hooks: { setCursor: [(plot) => onHover(plot.cursor.idx)] },
  };
}

/** Lines over time. Each of `series` has a `field` of the points, a `label` and a `tone`. */
export function Chart({ title, points, ...look }) {
  const [element, plot] = [useRef(), useRef()];
  const [hovered, setHovered] = useState();
  const fields = look.series.map(({ field }) => field);
  useEffect(() => {
    const box = element.current;
    plot.current = new uPlot(options(box, look, setHovered), [[], ...fields.map(() => [])], box);
    const sizes = new ResizeObserver(() => plot.current.setSize({ width: box.clientWidth, height: HEIGHT }));
    sizes.observe(box);
    return () => (sizes.disconnect(), plot.current.destroy());
  }, []);
  useEffect(() => {
    plot.current.setData(["time", ...fields].map((field) => points.map((point) => point[field])));
  }, [points, document.documentElement.dataset.theme]);

  const point = points[hovered] ?? points.at(-1);
  const entry = ({ tone, label, field }) => [tone, `${label} ${look.show(point?.[field])}`];
  const hasLines = points.filter((it) => fields.some((field) => it[field] != null)).length > 1;
  return html`
    <${Card} title=${title} aside=${html`<${Legend} entries=${look.series.map(entry)} />`}>
      <div class="chart ${hasLines ? "" : "blank"}" ref=${element} role="img" aria-label="${title} over time" />
    <//>
  `;
}

/** The shape of `values`, without axes. */
export function Sparkline({ values }) {
  const top = Math.max(1e-9, ...values);
  const place = (value, index) => `${(100 * index) / (values.length - 1)},${22 - (19 * value) / top}`;
  const line = values.length > 1 ? values.map(place).join(" ") : "";
  return html`
    <svg class="sparkline" viewBox="0 0 100 24" aria-hidden="true">
      <polygon points="0,24 ${line} 100,24" /><polyline points=${line} />
    </svg>
  `;
}
