// The dashboard's frame and routes. Every value reaches the page as text: the templates never
// parse data, and the content security policy forbids `innerHTML`.

import { html, render, useState } from "../vendor/preact.js";
import { setToken, token } from "./api.js";
import { Empty, Icon, Problem } from "./components/basics.js";
import { useEvents, useResource } from "./hooks.js";
import { ClusterPage } from "./pages/cluster.js";
import { JobPage } from "./pages/job/page.js";
import { JobsPage } from "./pages/jobs.js";
import { LoginPage } from "./pages/login.js";
import { SqlPage } from "./pages/sql/page.js";
import * as query from "./pages/sql/query.js";

const THEME = "millrace.theme";
const SECTIONS = { jobs: "Jobs", sql: "SQL", cluster: "Cluster" };

/** A login link has the token in its fragment, which no server sees. It leaves the address bar. */
function takeTokenFromLink() {
  if (!location.hash.startsWith("#token=")) return;
  const given = decodeURIComponent(location.hash.slice("#token=".length));
  history.replaceState(null, "", "#/jobs");
  setToken(given);
}

function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, next);
  dispatchEvent(new Event("themechange"));
}

/** Leaves no query running, and no script or result in the tab. */
async function logOut() {
  await query.current?.release();
  setToken(null);
  sessionStorage.clear();
  location.reload();
}

function Page({ section, id, tab, canAct }) {
  if (section === "jobs" && id) return html`<${JobPage} key=${id} ...${{ id, tab, canAct }} />`;
  if (section === "jobs") return html`<${JobsPage} canAct=${canAct} />`;
  if (section === "sql") return html`<${SqlPage} canAct=${canAct} />`;
  if (section === "cluster") return html`<${ClusterPage} />`;
  return html`<${Empty} title="There is no such page"><a href="#/jobs">Go to the jobs</a><//>`;
}

function Frame() {
  const { data, error } = useResource("access", 3000);
  const [main, setMain] = useState();
  const [section, id, tab] = (location.hash.slice(2) || "jobs").split("/");
  const link = ([name, label]) =>
    html`<a href="#/${name}" aria-current=${name === section ? "page" : null}>${label}</a>`;
  return html`
    <button class="skip" onClick=${() => main.focus()}>Skip to the content</button>
    <header class="top">
      <a class="brand" href="#/jobs"><img src="ui/logo.svg" alt="" />Millrace</a>
      <nav aria-label="Sections">${Object.entries(SECTIONS).map(link)}</nav>
      ${data?.access === "read" && html`<span class="pill">Read-only</span>`}
      <button class="quiet" title="Light or dark" aria-label="Light or dark" onClick=${toggleTheme}>
        <${Icon} name="theme" />
      </button>
      <button class="quiet" onClick=${logOut}>Log out</button>
    </header>
    <main tabindex="-1" ref=${setMain}>
      ${error && html`<${Problem} error=${error}>. Trying again; what you see may be old.<//>`}
      ${data && html`<${Page} ...${{ section, id, tab }} canAct=${data.access === "full"} />`}
    </main>
  `;
}

function App() {
  useEvents("hashchange", "tokenchange", "themechange");
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
  return token() ? html`<${Frame} key=${token()} />` : html`<${LoginPage} />`;
}

addEventListener("hashchange", takeTokenFromLink);
takeTokenFromLink();
render(html`<${App} />`, document.body);
