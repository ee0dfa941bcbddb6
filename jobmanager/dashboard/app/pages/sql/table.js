// A query's result, built from the lines that its job prints.

export const MAX_SHOWN = 1000;
/** Past this, an updating result cannot be kept right in a browser. */
const MAX_UPDATING = 100_000;

/** Keeps numbers as they were written, since BIGINT and DECIMAL outgrow a double. */
const keepDigits = (_, value, context) =>
  typeof value === "number" && context?.source ? JSON.rawJSON(context.source) : value;

function parse(line) {
  try {
    return JSON.parse(line, keepDigits);
  } catch {
    return null;
  }
}

export const cellText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function compareCells(a, b) {
  if (a?.rawJSON && b?.rawJSON) return a.rawJSON - b.rawJSON;
  const [left, right] = [cellText(a), cellText(b)];
  return (left > right) - (left < right);
}

export class ResultTable {
  /** Each with its `name` and `type`. Absent for a job that writes to a table. */
  columns;
  updates = false;
  count = 0;
  /** Lines that are no results, such as those of a `print` table. */
  text = [];
  #latest = [];
  /** By a row's JSON: the row, and how many of it there are. */
  #current = new Map();

  add(line) {
    const message = parse(line);
    if (message?.columns) Object.assign(this, { columns: message.columns, updates: message.updates });
    else if (this.columns && message?.op) {
      if (message.before) this.#change(message.before, -1);
      if (message.after) this.#change(message.after, 1);
    } else if (this.text.push(line) > MAX_SHOWN) this.text.shift();
  }

  /** The latest rows; or, if rows change, the first in order, so that they keep their places. */
  rows() {
    if (!this.updates) return this.#latest;
    const inOrder = (a, b) => a.reduce((order, cell, at) => order || compareCells(cell, b[at]), 0);
    const entries = [...this.#current.values()].filter(({ copies }) => copies > 0);
    entries.sort((a, b) => inOrder(a.row, b.row)).splice(MAX_SHOWN);
    return entries.flatMap(({ row, copies }) => Array(Math.min(copies, MAX_SHOWN)).fill(row)).slice(0, MAX_SHOWN);
  }

  #change(fields, sign) {
    const row = this.columns.map(({ name }) => (Object.hasOwn(fields, name) ? fields[name] : null));
    this.count += sign;
    if (!this.updates) {
      if (this.#latest.push(row) > MAX_SHOWN) this.#latest.shift();
      return;
    }
    // Counts, since a row and its retraction may come from different workers in any order.
    const key = JSON.stringify(row);
    const copies = (this.#current.get(key)?.copies ?? 0) + sign;
    if (copies === 0) this.#current.delete(key);
    else this.#current.set(key, { row, copies });
    if (this.#current.size > MAX_UPDATING) {
      throw new Error(`The result has over ${MAX_UPDATING} rows that change. Add a filter or a LIMIT.`);
    }
  }
}
