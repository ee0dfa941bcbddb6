// Figures as text. Each function gives a dash for a figure that is missing.

const orDash = (show) => (value) => (value == null ? "–" : show(value));
const numbers = (options) => orDash(new Intl.NumberFormat("en", options).format);

export const count = numbers({ maximumFractionDigits: 0 });
export const compact = numbers({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = numbers({ style: "percent" });
export const rate = orDash((value) => `${compact(value < 0.05 ? 0 : value)}/s`);

export const bytes = orDash((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  const scaled = value / 1024 ** power;
  return `${+scaled.toFixed(scaled < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

const UNITS = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];

export const duration = orDash((ms) => {
  if (ms < 0) return `−${duration(-ms)}`;
  if (ms < 1000) return `${+ms.toFixed(1)} ms`;
  if (ms < 60_000) return `${+(ms / 1000).toFixed(1)} s`;
  const first = UNITS.findIndex(([, size]) => ms >= size);
  const [[unit, size], [smaller, part]] = UNITS.slice(first);
  const rest = Math.floor((ms % size) / part);
  return `${count(Math.floor(ms / size))} ${unit}${rest ? ` ${rest} ${smaller}` : ""}`;
});

/** On the viewer's clock, with the date unless that is today. */
export const time = orDash((ms) => {
  const date = new Date(ms);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? undefined : "medium";
  return date.toLocaleString(undefined, { dateStyle: day, timeStyle: "medium", hourCycle: "h23" });
});

/** Event time is shown in UTC, as in the command's output. */
export const eventTime = orDash(
  (ms) => new Date(ms).toJSON()?.replace("T", " ").replace("Z", "") ?? `${ms} ms`,
);

/** Drops the digest by which a SQL operator's state is restored. */
export const operatorName = (name) => name.replace(/ #[0-9a-f]{6}\b/, "");

/** Also drops the tables that it lies between, which a graph shows anyway. */
export const shortName = (name) => name.replace(/( of .+| for .+)? #[0-9a-f]{6}\b/, "");

/** Starts with a capital, unless the first word may be a name, such as that of a file. */
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]*( |$))/, (first) => first.toUpperCase());

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);

export const most = (items, field) => Math.max(0, ...items.map((item) => item[field]));
