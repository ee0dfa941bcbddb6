// The job manager's REST API. The token travels in a header and never in a cookie, so a browser
// does not add it to requests that another site's page makes.

const TOKEN = "millrace.token";

export const token = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);

export function setToken(value, { remember = false } = {}) {
  sessionStorage.removeItem(TOKEN);
  localStorage.removeItem(TOKEN);
  if (value) (remember ? localStorage : sessionStorage).setItem(TOKEN, value);
  dispatchEvent(new Event("tokenchange"));
}

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Sends `body` as JSON, or a file as it is. Paths are relative, so that a proxy may add a prefix. */
export async function request(method, path, { body, as, keepalive } = {}) {
  const isFile = body instanceof Blob;
  const headers = {
    Authorization: `Bearer ${as ?? token()}`,
    "Content-Type": isFile ? "application/octet-stream" : "application/json",
  };
  const options = { method, headers, keepalive, body: isFile ? body : JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new ApiError(0, "the job manager cannot be reached");
  });
  if (response.ok) return response.json();
  if (response.status === 401 && !as) setToken(null);
  const failure = await response.json().catch(() => ({}));
  throw new ApiError(response.status, failure.errors?.[0] ?? `HTTP status ${response.status}`);
}

export const get = (path) => request("GET", path);

export const jobPath = (id, rest = "") => `jobs/${encodeURIComponent(id)}${rest}`;

export const hasEnded = (job) => job["end-time"] >= 0;

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Waits for an operation that the job manager has accepted, and gives its result. */
export async function outcome(path, accepted) {
  for (;;) {
    const { status, operation } = await get(`${path}/${accepted["request-id"]}`);
    if (operation?.["failure-cause"]) throw new Error(operation["failure-cause"]["stack-trace"]);
    if (status.id === "COMPLETED") return operation;
    await pause(300);
  }
}
