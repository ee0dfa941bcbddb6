// Runs a script as a job and follows its output. A run outlives a visit to another page.

import { get, hasEnded, jobPath, pause, request } from "../../api.js";
import { ResultTable } from "./table.js";

const POLL_MS = 400;
/** A hidden tab's timers may fire only once a minute. */
const LEASE_SECONDS = 300;
const RENEWAL_MS = 10_000;

/** The latest run; `querychange` on the window says that it has changed. */
export let current;

const announce = () => dispatchEvent(new Event("querychange"));

class Run {
  table = new ResultTable();
  isActive = true;
  job;
  error;
  #submitted;
  #renewalDue = 0;

  constructor(script, preview, earlier) {
    this.preview = preview;
    const submit = () => request("POST", "sql", { body: { script, preview } });
    // The run before gives up its slots first.
    this.#submitted = Promise.resolve(earlier?.release()).then(submit);
    this.#follow()
      .catch((error) => ((this.error = error.message), this.release()))
      .finally(() => ((this.isActive = false), announce()));
  }

  async cancel({ keepalive } = {}) {
    const job = this.job ?? (await this.#submitted.catch(() => null));
    if (!job || hasEnded(job)) return;
    await request("PATCH", jobPath(job.jid, "?mode=cancel"), { keepalive }).catch((error) => {
      this.error ??= `The job was not cancelled: ${error.message}`;
    });
  }

  /** Cancels a query, which nobody would read any more. A job that writes to a table runs on. */
  async release(options) {
    const job = this.job ?? (await this.#submitted.catch(() => null));
    if (this.#isQuery(job)) await this.cancel(options);
  }

  #isQuery(job) {
    return Boolean(this.table.columns) || job?.name === "select";
  }

  async #follow() {
    this.job = await this.#submitted;
    for (let from = ""; current === this; ) {
      // The status comes first, so that no output can follow a job that was seen to have ended.
      const answer = await this.#poll(from).catch((error) => {
        if (error.status >= 400 && error.status < 500) throw error;
      });
      if (answer?.skipped) throw new Error("Results come faster than a browser can read them. Add a filter or a LIMIT.");
      answer?.lines.forEach(({ stream, line }) => stream === "stdout" && this.table.add(line));
      from = answer?.next ?? from;
      announce();
      if (answer?.lines.length === 0 && hasEnded(this.job)) break;
      if (!answer?.more) await pause(POLL_MS);
    }
    if (this.job.state === "FAILED") this.error = this.job.failures.at(-1)?.message;
  }

  async #poll(from) {
    // A browser that crashes or goes offline cannot cancel its query.
    if (this.#isQuery(this.job) && Date.now() >= this.#renewalDue) {
      await request("PATCH", jobPath(this.job.jid, `/lease?seconds=${LEASE_SECONDS}`));
      this.#renewalDue = Date.now() + RENEWAL_MS;
    }
    this.job = await get(jobPath(this.job.jid));
    return get(jobPath(this.job.jid, `/output?from=${from}`));
  }
}

/** With `preview`, shows the first rows of that table and runs none of the script's own jobs. */
export function start(script, preview) {
  current = new Run(script, preview, current);
  announce();
}

addEventListener("pagehide", () => current?.release({ keepalive: true }));
