import { html } from "htm/preact";
import { listPeople } from "../../stores/people.js";
import { projects } from "../../stores/projects.js";
import { session } from "../../stores/session.js";
import { useFetched } from "../ui/fetched.js";
import { withValue } from "../ui/fields.js";

/** @typedef {{ project?: string, author?: string, from?: string, to?: string }} Narrowing As its controls hold it. */

/** @param {Narrowing} narrowing The server's filters. A day is this device's, and the last one counts whole. */
export function filtersOf({ project, author, from, to }) {
  /** @type {(day: string | undefined, time: string) => number | undefined} */
  const at = (day, time) => Date.parse(`${day}T${time}`) / 1000 || undefined;
  return {
    project: project || undefined,
    author: author || undefined,
    since: at(from, "00:00"),
    until: at(to, "24:00"),
  };
}

/** @param {{ value: Narrowing, onChange: (value: Narrowing) => void }} props */
export function SearchFilters({ value, onChange }) {
  const everyone = useFetched(async () => (session.value.shared ? listPeople() : []), []).value ?? [];
  /** @param {keyof Narrowing} name */
  const bind = (name) => ({
    value: value[name] ?? "",
    onChange: withValue((now) => onChange({ ...value, [name]: now })),
  });
  /** @type {(label: string, name: keyof Narrowing, any: string, choices: { id: string, name: string }[]) => unknown} */
  const choice = (label, name, any, choices) => html`<select class="input" aria-label=${label} ...${bind(name)}>
    <option value="">${any}</option>
    ${choices.map((each) => html`<option value=${each.id}>${each.name}</option>`)}
  </select>`;
  return html`<div class="search-filters">
    ${projects.value.length > 0 && choice("Project", "project", "In any project", projects.value)}
    ${everyone.length > 1 && choice("Written by", "author", "By anyone", everyone)}
    <label>From<input type="date" class="input" ...${bind("from")} /></label>
    <label>To<input type="date" class="input" ...${bind("to")} /></label>
  </div>`;
}
