import { html } from "htm/preact";
import { NotebookPen, Users } from "lucide";
import { useMemo } from "preact/hooks";
import { period } from "../../rendering/format.js";
import { hasMore, listings, loadMoreListings, titleOf } from "../../stores/listings.js";
import { routedId } from "../../stores/route.js";
import { ConversationMenu } from "../conversation-menu.js";
import { Icon } from "../ui/icon.js";

/** @import { Listing } from "../../services/shapes.js" */

export function ConversationList() {
  /** @type {Map<string, Listing[]>} */
  const groups = new Map();
  for (const listing of listings.value ?? []) {
    const heading = listing.pinned ? "Pinned" : period(listing.updated);
    groups.set(heading, [...(groups.get(heading) ?? []), listing]);
  }
  const row = (/** @type {Listing} */ listing) =>
    html`<${Row} key=${listing.id} listing=${listing} open=${listing.id === routedId.value} />`;
  return html`<div class="listings">
    ${listings.value?.length === 0 && html`<p class="hint">Your conversations will gather here.</p>`}
    ${[...groups].map(
      ([heading, members]) => html`<div key=${heading}>
        <h2>${heading}</h2>
        <ul aria-label=${heading}>${members.map(row)}</ul>
      </div>`,
    )}
    ${hasMore.value && html`<button class="row muted" onClick=${loadMoreListings}>Show older</button>`}
  </div>`;
}

/** @param {{ listing: Listing, open: boolean }} props */
function Row({ listing, open }) {
  const title = titleOf(listing);
  return useMemo(
    () => html`<li class="listing">
      <a class="row" href="/c/${listing.id}" aria-current=${open ? "page" : undefined}>
        ${listing.kind === "notepad" && html`<${Icon} of=${NotebookPen} />`}
        ${listing.shared && html`<${Icon} of=${Users} />`}
        <span class="clipped" dir="auto">${title}</span>
        ${listing.replying && html`<span class="ember" role="img" aria-label="Replying" />`}
      </a>
      <${ConversationMenu} listing=${listing} label="Options for ${title}" />
    </li>`,
    [listing, open],
  );
}
