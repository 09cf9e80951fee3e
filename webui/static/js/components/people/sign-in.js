// All that a stranger sees: signing in, and joining or resetting a password by a link.

import { html } from "htm/preact";
import { useEffect } from "preact/hooks";
import { moment } from "../../rendering/format.js";
import { checkLink, join, resetPassword, session, signIn } from "../../stores/session.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Flame } from "../ui/icon.js";
import { Entry, Form, NewPassword } from "./form.js";

export function SignInPage() {
  // A second link differs only after the #, which by itself loads nothing.
  useEffect(() => addEventListener("hashchange", () => location.reload()), []);
  return html`<main class="empty welcome sign-in">
    <${Flame} lit />
    ${location.pathname === "/join" ? html`<${Join} secret=${location.hash.slice(1)} />` : html`<${SignIn} />`}
  </main>`;
}

function SignIn() {
  if (!session.value.claimed) {
    return html`<h1>Nearly there</h1><p>This Fireside has no owner yet. If it is yours, open the link in its terminal.</p>`;
  }
  return html`
    <h1>Welcome back</h1>
    <div class="card">
      <${Form} action="Sign in" onSubmit=${signIn}>
        <${Entry} label="Name" name="name" autocomplete="username" maxlength="200" autofocus />
        <${Entry} label="Password" name="password" type="password" autocomplete="current-password" />
      <//>
    </div>
    <p class="hint">New here, or lost your password? Ask an administrator for a link.</p>
  `;
}

/** @param {{ secret: string }} props */
function Join({ secret }) {
  const { value: link, error } = useFetched(() => checkLink(secret), []);
  if (error)
    return html`<h1>This link does not work</h1><p role="alert">${error}</p><a class="button" href="/">Sign in</a>`;
  if (!link) return html`<${Pending} />`;
  if (link.reset) return html`<${Reset} secret=${secret} ...${link.reset} />`;
  const { person } = session.value;
  return html`
    <h1>${link.owner ? "Make it yours" : "Pull up a chair"}</h1>
    <p>${link.owner ? "You will own this Fireside, and keep its conversations." : "You are invited to this Fireside."}</p>
    <div class="card">
      <${Form} action="Join" onSubmit=${(/** @type {object} */ fields) => join({ ...fields, secret })}>
        <${Entry} label="Name" name="name" autocomplete="username" maxlength="40" autofocus
          hint="Others see it, and you sign in with it." />
        <${NewPassword} label="Password" name="password" />
      <//>
    </div>
    ${!link.owner && html`<a href="/">${person ? `Go on as ${person.name}` : "I already have an account"}</a>`}
  `;
}

/** @param {{ secret: string, name: string, wait_seconds: number }} props */
function Reset({ secret, name, wait_seconds }) {
  if (wait_seconds) {
    return html`
      <h1>Not here yet</h1>
      <p>Open this link on a device where <bdi>${name}</bdi> is still signed in, and it works at once. Here it works from${" "}
        ${moment(Date.now() / 1000 + wait_seconds + 60)}.</p>
      <p class="hint">The wait gives <bdi>${name}</bdi> time to cancel a link that they did not ask for.</p>
    `;
  }
  return html`
    <h1>A new password for <bdi>${name}</bdi></h1>
    <p>You keep your conversations, and your other devices are signed out.</p>
    <div class="card">
      <${Form} action="Set the password" onSubmit=${(/** @type {object} */ fields) => resetPassword({ ...fields, secret })}>
        <input hidden autocomplete="username" value=${name} />
        <${NewPassword} label="New password" name="password" autofocus />
      <//>
    </div>
  `;
}
