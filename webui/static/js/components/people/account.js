import { html } from "htm/preact";
import { useState } from "preact/hooks";
import { notify } from "../../stores/notices.js";
import { changes, getAccount, getHouse, listCredentials, makeKey } from "../../stores/people.js";
import { changePassword, isManaged, me, session, signOut } from "../../stores/session.js";
import { Page } from "../pages/page.js";
import { AskName, Dialog, WithDialog } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Avatar } from "./avatar.js";
import { Copyable, Credentials } from "./credentials.js";
import { Entry, Form, NewPassword } from "./form.js";
import { PasswordResets } from "./password-resets.js";
import { Use } from "./use.js";

export function AccountPage() {
  const { shared, person } = session.value;
  const { value: credentials, error } = useFetched(listCredentials, [changes.value]);
  const { value: account } = useFetched(getAccount, [changes.value]);
  const [secret, setSecret] = useState("");
  const mine = (/** @type {string} */ kind) =>
    credentials?.filter((credential) => credential.kind === kind && credential.person === me.value);
  const make = async (/** @type {string} */ name) => setSecret((await makeKey(name))?.secret ?? "");

  const keys = html`<h2>API keys</h2>
    <p class="muted">A key lets any OpenAI client use the model as you, at this address.</p>
    <${Copyable} label="Copy the API’s address" text="${location.origin}/v1" />
    ${credentials ? html`<${Credentials} label="API keys" credentials=${mine("key")} />` : html`<${Pending} error=${error} />`}
    <div class="buttons">
      <${WithDialog}><button class="button primary">New key</button><${AskName} title="What is the key for?" name="" onSave=${make} /><//>
    </div>`;

  return html`<${Page} title="Account">
    ${
      shared
        ? html`<div class="card current-head">
            <${Avatar} person=${person} /><h2 class="grows" dir="auto">${person?.name}</h2>
            <${WithDialog}><button class="button">Change password</button><${ChangePassword} /><//>
            <button class="button" onClick=${signOut}>Sign out</button>
          </div>
          ${account && html`<div class="card"><${Use} account=${account} /></div>`}
          <h2>Devices</h2>
          <${Credentials} label="Devices" credentials=${[...(mine("device") ?? []), ...(mine("reset") ?? [])]} />
          ${!!account?.password_resets.length && html`<h2>Password resets</h2><${PasswordResets} resets=${account.password_resets} />`}`
        : html`<p class="card">This Fireside is yours alone, so nobody signs in and no key is needed. To share it with
            your network, start it with <code>--lan</code>.</p>`
    }
    ${isManaged.value ? html`<${Managed} />` : keys}
    ${
      secret &&
      html`<${Dialog} title="Your new key" onClose=${() => setSecret("")}>
        <${Copyable} label="Copy the key" text=${secret} />
        <p class="hint">Copy it now. It is not kept, so it cannot be shown again.</p>
      <//>`
    }
  <//>`;
}

/** @param {{ onClose: () => void }} props */
function ChangePassword({ onClose }) {
  const change = async (/** @type {Record<string, string>} */ fields) => {
    await changePassword(fields);
    onClose();
    notify({ text: "Your password is changed, and your other devices are signed out." });
  };
  return html`<${Dialog} title="Change password" onClose=${onClose}>
    <${Form} action="Change" onSubmit=${change}>
      <${Entry} label="Present password" name="old" type="password" autocomplete="current-password" autofocus />
      <${NewPassword} label="New password" name="new" />
    <//>
  <//>`;
}

function Managed() {
  const { value: house } = useFetched(getHouse, [changes.value]);
  return html`<h2>Your account is managed</h2>
    <p class="muted">An administrator chooses your models and characters, and sees how many replies you get. Fireside shows
      your conversations to nobody unless you share them. ${house?.instructions && "The model is always told this:"}</p>
    ${house?.instructions && html`<p class="card pre-wrap" dir="auto">${house.instructions}</p>`}`;
}
