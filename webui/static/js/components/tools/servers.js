// The owner adds MCP servers and chooses who may use them. Everyone chooses which tools run without asking.

import { html } from "htm/preact";
import { RefreshCw, Trash2 } from "lucide";
import { plural } from "../../rendering/format.js";
import { changes, listPeople } from "../../stores/people.js";
import { me, ownsServer, session } from "../../stores/session.js";
import {
  addToolServers,
  allow,
  changeToolServer,
  connect,
  connecting,
  removeToolServer,
  toolServers,
} from "../../stores/tools.js";
import { BackupNote } from "../pages/backup-note.js";
import { Page } from "../pages/page.js";
import { Form } from "../people/form.js";
import { WhoMayUse } from "../people/manage.js";
import { Confirm, Dialog, WithDialog } from "../ui/dialog.js";
import { Pending, useFetched } from "../ui/fetched.js";
import { Choice, Fold, Switch } from "../ui/fields.js";
import { IconButton } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";

/** @import { ShownToolServer, ToolServerSetup } from "../../services/shapes.js" */

const EXAMPLE = `{
  "mcpServers": {
    "time": {
      "command": "uvx",
      "args": ["mcp-server-time"]
    }
  }
}`;
const TIME_LIMITS = [15, 60, 300, 900, 3600];
const DESCRIPTION_CHARACTERS = 240;

export function ToolsPage() {
  const servers = toolServers.value;
  const add = html`<${WithDialog}><button class="button primary">Add servers</button><${AddServers} /><//>`;
  const none = ownsServer.value
    ? "Add an MCP server, and the model can use its tools: to search, to read files, to act in other programs. It asks before each call."
    : "The owner of this Fireside has shared no tool server with you.";
  return html`<${Page} title="Tool servers" tools=${ownsServer.value && add}>
    ${!servers ? html`<${Pending} />` : !servers.length && html`<p class="card">${none}</p>`}
    ${servers?.map((server) => html`<${ServerCard} key=${server.name} server=${server} />`)}
    ${!!servers?.length && html`<p class="hint">Turn a server on for a chat with the wrench beside the text box.</p>`}
  <//>`;
}

/** @param {{ onClose: () => void }} props */
function AddServers({ onClose }) {
  const submit = (/** @type {Record<string, string>} */ { json }) => addToolServers(json).then(onClose);
  return html`<${Dialog} title="Add servers" onClose=${onClose}>
    <${Form} action="Add" onSubmit=${submit}>
      <p>Paste the <code>mcpServers</code> JSON from a server’s instructions. One with the name of another replaces it.</p>
      <textarea name="json" class="input server-json" aria-label="Servers, as JSON" rows="8" placeholder=${EXAMPLE}
        required autofocus spellcheck=${false} autocapitalize="off" autocomplete="off" />
      <p class="hint">A command runs on Fireside’s computer, with all of your rights there. Add only what you trust.</p>
    <//>
  <//>`;
}

/** @param {{ server: ShownToolServer }} props */
function ServerCard({ server: { name, tools, setup } }) {
  const isConnecting = connecting.value.includes(name);
  const facts = [setup?.target, isConnecting ? "connecting…" : plural(tools.length, "tool")];
  return html`<section class="card stack tool-server" aria-label=${name}>
    <div class="beside">
      <div class="grows"><h3 dir="auto">${name}</h3><p class="hint">${facts.filter(Boolean).join(" · ")}</p></div>
      ${
        setup &&
        html`<${IconButton} icon=${RefreshCw} label="List its tools again" disabled=${isConnecting} onClick=${() => connect(name)} />
          <${WithDialog}>
            <${IconButton} icon=${Trash2} label="Remove" />
            <${Confirm} title="Remove ${name}?" action="Remove" onConfirm=${() => removeToolServer(name)}>
              Its settings and keys will be gone for good. Past calls stay in their conversations. <${BackupNote} />
            <//>
          <//>`
      }
    </div>
    ${
      setup?.problem &&
      !isConnecting &&
      html`<${Problem}>${setup.problem}<//>${setup.log && html`<pre class="verbatim server-log" tabindex="0">${setup.log}</pre>`}`
    }
    ${
      tools.length > 0 &&
      html`<${Fold} title="Tools that run without asking me: ${tools.filter(({ allowed }) => allowed).length || "none"}">
        ${tools.map(
          (tool) => html`<${Switch} label=${tool.name} hint=${summary(tool.description)} value=${tool.allowed}
            onChange=${(/** @type {boolean} */ allowed) => allow(name, tool.name, allowed)} />`,
        )}
      <//>`
    }
    ${setup && html`<${Setup} name=${name} setup=${setup} />`}
  </section>`;
}

/** @param {string} text */
const summary = (text) => (text.length > DESCRIPTION_CHARACTERS ? `${text.slice(0, DESCRIPTION_CHARACTERS)}…` : text);

/** @param {{ name: string, setup: ToolServerSetup }} props */
function Setup({ name, setup }) {
  const limits = [...new Set([...TIME_LIMITS, setup.timeout_seconds])].sort((a, b) => a - b);
  return html`
    ${session.value.shared && html`<${Users} name=${name} setup=${setup} />`}
    <${Choice} label="Time limit" hint="A call that takes longer is cut off." value=${setup.timeout_seconds}
      choices=${limits.map((seconds) => [seconds, seconds % 60 ? plural(seconds, "second") : plural(seconds / 60, "minute")])}
      onChange=${(/** @type {number} */ timeout_seconds) => changeToolServer(name, { timeout_seconds })} />
  `;
}

/** @param {{ name: string, setup: ToolServerSetup }} props */
function Users({ name, setup: { everyone, people } }) {
  const others = useFetched(listPeople, [changes.value]).value?.filter(({ id }) => id !== me.value) ?? [];
  const who = everyone ? "everyone" : people.length ? `me and ${plural(people.length, "other")}` : "only me";
  return html`<${WhoMayUse} title="Who may use it: ${who}" among=${others} users=${{ everyone, people }}
    hint="Also those who join later. They act with this server’s rights, and never see its keys."
    onChange=${(/** @type {Partial<ToolServerSetup>} */ change) => changeToolServer(name, change)} />`;
}
