import { html } from "../../vendor/preact.js";
import { request, setToken } from "../api.js";
import { Problem } from "../components/basics.js";
import { Check, Field } from "../components/dialog.js";
import { useAction, useTitle } from "../hooks.js";

async function logIn({ token, remember }) {
  await request("GET", "access", { as: token.trim() }).catch((error) => {
    throw error.status === 401 ? new Error("that is not this cluster's token") : error;
  });
  setToken(token.trim(), { remember: Boolean(remember) });
}

export function LoginPage() {
  useTitle("Log in");
  const { run, isBusy, error } = useAction(logIn);
  const onSubmit = (event) => {
    event.preventDefault();
    run(Object.fromEntries(new FormData(event.target)));
  };
  const hint = html`<code>millrace token</code> prints it on the cluster's host.`;
  return html`
    <main class="login">
      <form class="card" onSubmit=${onSubmit}>
        <h1 class="brand"><img src="ui/logo.svg" alt="" />Millrace</h1>
        <${Field} label="Token" name="token" type="password" pattern=" *[!-~]+ *" required autofocus hint=${hint} />
        <${Check} name="remember">Stay logged in on this device<//>
        ${error && html`<${Problem} error=${error} />`}
        <button class="primary" aria-busy=${isBusy}>Log in</button>
      </form>
    </main>
  `;
}
