import { html } from "htm/preact";
import { Wrench } from "lucide";
import { plural } from "../../rendering/format.js";
import { toolServers } from "../../stores/tools.js";
import { Switch } from "../ui/fields.js";
import { IconButton } from "../ui/icon.js";
import { WithPopover } from "../ui/popover.js";

/** @import { Thread } from "../../stores/thread.js" */

/**
 * Chooses the servers whose tools a chat offers the model. It is absent while there is nothing to choose.
 * @param {{ thread: Thread }} props
 */
export function ToolPicker({ thread: { settings, tree } }) {
  const servers = toolServers.value?.filter(({ tools }) => tools.length) ?? [];
  if (!servers.length || tree.conversation.value?.scene || tree.access.value !== "own") return null;
  const chosen = settings.current.value.tools;
  /** @type {(name: string, isOn: boolean) => void} */
  const choose = (name, isOn) =>
    settings.change({ tools: isOn ? [...chosen, name] : chosen.filter((other) => other !== name) });
  const count = servers.filter(({ name }) => chosen.includes(name)).flatMap(({ tools }) => tools).length;
  return html`<${WithPopover} label="Tools in this chat">
    <${IconButton} icon=${Wrench} label=${count ? `Using ${plural(count, "tool")}` : "Use tools"} class=${count ? "in-use" : ""} />
    <div class="popover-text stack tool-picker">
      ${servers.map(
        ({ name, tools }) => html`<${Switch} label=${name} hint=${plural(tools.length, "tool")}
          value=${chosen.includes(name)} onChange=${(/** @type {boolean} */ isOn) => choose(name, isOn)} />`,
      )}
      <a class="link" href="/tools">Manage tools</a>
    </div>
  <//>`;
}
