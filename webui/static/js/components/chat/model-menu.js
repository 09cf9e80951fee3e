import { html } from "htm/preact";
import { Boxes, ChevronDown } from "lucide";
import { shortName } from "../../rendering/format.js";
import { choices, loadChoices, statusOf } from "../../stores/chosen-model.js";
import { isAdministrator } from "../../stores/session.js";
import { model as current } from "../../stores/status.js";
import { Icon } from "../ui/icon.js";
import { WithPopover } from "../ui/popover.js";

/** @import { ModelChoice } from "../../services/shapes.js" */
/** @import { Thread } from "../../stores/thread.js" */

/**
 * Names the conversation's model, and chooses another where there is a choice.
 * @param {{ thread: Thread }} props
 */
export function ModelMenu({ thread }) {
  const { status, name, choice } = thread.model;
  if (!status.value) return null;
  const look = `model-link ${status.value.presence}`;
  const label = html`<span class="clipped">${name.value}</span>`;
  const isCurrent = (/** @type {ModelChoice} */ { model }) => model === current.value?.name;
  if (thread.tree.access.value !== "own" || choices.value.every(isCurrent))
    return html`<a class=${look} href=${isAdministrator.value ? "/models" : "/status"}>${label}</a>`;

  const row = (/** @type {ModelChoice} */ each) => {
    const choose = () => thread.model.choose(isCurrent(each) ? null : each.name);
    const isChosen = each === (choice.value ?? (current.value?.name ? choices.value[0] : null));
    const note = isCurrent(each) ? "Default" : statusOf(each)?.presence === "loaded" && "Loaded";
    return html`<button key=${each.model} role="menuitemradio" aria-checked=${isChosen} class="menu-item" title=${each.name}
      onClick=${choose}><span class="grows clipped">${shortName(each.name)}</span>${note && html`<span class="hint">${note}</span>`}</button>`;
  };
  return html`<${WithPopover} role="menu" label="Model">
    <button class=${look} aria-label="Model: ${name.value}" onFocus=${loadChoices}>${label}<${Icon} of=${ChevronDown} /></button>
    ${choices.value.map(row)}
    ${isAdministrator.value && html`<a role="menuitem" class="menu-item manage" href="/models"><${Icon} of=${Boxes} />Manage models</a>`}
  <//>`;
}
