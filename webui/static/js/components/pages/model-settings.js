// What a model remembers beside the options that it is loaded with.

import { html } from "htm/preact";
import { listPeople } from "../../stores/people.js";
import { session } from "../../stores/session.js";
import { samplingFields, withSampling } from "../../stores/settings.js";
import { WhoMayUse } from "../people/manage.js";
import { SamplingField } from "../settings/sampling-fields.js";
import { useFetched } from "../ui/fetched.js";
import { Fold, NumberField, TextField } from "../ui/fields.js";

/** @import { ModelProfile } from "../../services/shapes.js" */
/** @typedef {{ profile: ModelProfile, onChange: (part: Partial<ModelProfile>) => void }} Props */

/** @type {(props: Props, name: keyof ModelProfile["settings"]) => { value: any, onChange: (value: unknown) => void }} */
const bind = ({ profile, onChange }, name) => ({
  value: profile.settings[name],
  onChange: (value) => onChange({ settings: { ...profile.settings, [name]: value } }),
});

/** @param {Props} props */
export function IdleTime(props) {
  return html`<${NumberField} label="Unload when idle" min=${0.01} max=${1e6} placeholder="Never"
    hint="After this many minutes with no reply. The next message loads it again." ...${bind(props, "idle_minutes")} />`;
}

/** @param {Props} props */
export function ModelSettings(props) {
  const { recommended, settings } = props.profile;
  const field = (/** @type {import("../../services/shapes.js").SettingField} */ field) => {
    const onChange = (/** @type {unknown} */ value) =>
      bind(props, "sampling").onChange(withSampling(settings.sampling, field.name, value, recommended));
    return html`<${SamplingField} key=${field.name} field=${field} onChange=${onChange}
      value=${settings.sampling[field.name] ?? recommended[field.name]} />`;
  };
  return html`
    ${session.value.shared && html`<${Users} ...${props} />`}
    <${Fold} title="Sampling">
      <p class="hint">What this model’s conversations and API calls start from.</p>
      ${samplingFields.value.map(field)}
    <//>
    <${Fold} title="Chat template">
      <${TextField} label="Your own template" rows=${6} placeholder="{% for message in messages %}…"
        hint="Jinja, in place of the model’s own. Leave it empty to keep that." ...${bind(props, "chat_template")} />
    <//>
  `;
}

/** @param {Props} props */
function Users({ profile: { users }, onChange }) {
  const members = useFetched(listPeople, []).value?.filter(({ role }) => role === "member") ?? [];
  return html`<${WhoMayUse} title="Who may use it" among=${members} users=${users}
    hint="Administrators always may, and anyone while it is the default. Managed accounts are set under People."
    onChange=${(/** @type {Partial<typeof users>} */ change) => onChange({ users: { ...users, ...change } })} />`;
}
